"""JPEG and PNG files as the pixels that an input takes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ringlet.data.shapes import OPEN, describe
from ringlet.data.source import Reading, reading_file
from ringlet.errors import DataError
from ringlet.graph import Array, Port
from ringlet.text import printable

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DAMAGE = (ValueError, SyntaxError)


def read_image(path: Path, port: Port, reading: Reading) -> Array:
    """Pixels from 0 to 255, in the input's size and layout but without its batch axis."""
    reading.has_images = True
    _require_normalization(port, reading)
    height, width, channels, channels_first = _geometry(port)
    with (
        reading_file(path, "JPEG or PNG image", *_DAMAGE),
        _opened(path) as stored,
    ):
        image = _with_channels(ImageOps.exif_transpose(stored), channels, reading)
    size = (image.width if width == OPEN else width, image.height if height == OPEN else height)
    pixels = np.atleast_3d(np.asarray(_resized(image, size, reading)))
    if reading.options.channel_order == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return np.moveaxis(pixels, -1, 0) if channels_first else pixels


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=("JPEG", "PNG"))
    except Image.DecompressionBombError:
        found = f"{printable(str(path))} has more pixels than the limit"
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise DataError(f"{found} of {limit:,}; scale it down first") from None


def _require_normalization(port: Port, reading: Reading) -> None:
    options = reading.options
    takes_pixels = not port.dtype.is_float and (port.quant is None or options.raw)
    if not (options.normalizes or takes_pixels):
        codes = "; or raw, if pixels are its codes" if port.quant else ""
        raise DataError(
            f"{reading.name} holds images, and the model does not say how it wants pixels scaled; "
            "set the data options mean and std: 0 and 255 give 0 to 1, 127.5 and 127.5 give "
            f"-1 to 1, and 0 and 1 keep 0 to 255{codes}"
        )
    if options.std is not None and np.max(options.std) < 1:
        raise DataError(
            f"std is {options.std}, which suits pixels from 0 to 1, but those of {reading.name} "
            "run from 0 to 255; multiply mean and std by 255"
        )


def _geometry(port: Port) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    match port.shape_signature:
        case (_, height, width, channels) if channels in _MODES:
            return height, width, channels, False
        case (_, channels, height, width) if channels in _MODES:
            return height, width, channels, True
        case (height, width, channels) if channels in _MODES and height != 1:
            return height, width, channels, False
        case (1 | -1, height, width):
            return height, width, 1, False
        case (3, height, width):
            return height, width, 3, True
    raise DataError(
        f"{describe([port])} is not shaped like an image of 1, 3 or 4 channels; "
        "prepare the samples yourself and give them as an array"
    )


def _with_channels(image: Image.Image, channels: int, reading: Reading) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255.
        reading.note("16-bit images reduced to 8 bits")
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and channels < 4:
        reading.note("the transparency of images is ignored")
        image = image.convert("RGBA")
    if channels == 1 and Image.getmodebase(image.mode) != "L":
        reading.note("colour images converted to grey")
    return image.convert(_MODES[channels])


def _resized(image: Image.Image, size: tuple[int, int], reading: Reading) -> Image.Image:
    crop, method = reading.options.crop, reading.options.resize
    width, height = size
    resampling = Image.Resampling[method.upper()]
    if crop is not None:
        reading.note(f"the central {crop:.1%} of images resized to {width}x{height} ({method})")
        return ImageOps.fit(image, size, resampling, bleed=(1 - crop) / 2)
    if image.size != size:
        reading.note(f"images stretched to {width}x{height} ({method})")
    return image.resize(size, resampling)
