"""Moving blocks of pixels to the batch or the channels, and back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ringlet.graph import DType, Shape, Tensor
from ringlet.kernel import View, fill_margins
from ringlet.kernel.view import Margins
from ringlet.ops.core import (
    ANY,
    EVERY_TYPE,
    INDICES,
    MICRO,
    STEPS,
    Compose,
    Input,
    Move,
    Moving,
    Option,
    Output,
    Runtimes,
    Scales,
    operator,
    real_zero,
)
from ringlet.ops.limits import Limited, Limits
from ringlet.ops.moving import Rearranging, integers, interior, margins_in

# A batch, one or two spatial axes, and channels.
_IMAGES = range(3, 5)


def _as_space(batches: View, block: Shape) -> View:
    """The images whose pixels are dealt out to the batches, by their position in a block."""
    batch, *counts, channels = batches.shape
    images, axes = batch // math.prod(block), len(block)
    interleaved = [each for axis in range(axes) for each in (axes + 1 + axis, axis)]
    return (
        batches.reshaped(*block, images, *counts, channels)
        .transposed([axes, *interleaved, 2 * axes + 1])
        .reshaped(images, *map(math.prod, zip(counts, block, strict=True)), channels)
    )


def _spatial(margins: Margins) -> Margins:
    return ((0, 0), *margins, (0, 0))


@operator("SPACE_TO_BATCH_ND")
class SpaceToBatch(Limited, Moving):
    """Pads with real zeros, then gives each position in a block a batch of its own.

    tflite-micro pads with the code 0; Ringlet pads with the zero point, as LiteRT does.
    """

    input = Input(ANY, rank=_IMAGES)
    block_shape = Input(INDICES, rank=1, static=True)
    paddings = Input(INDICES, rank=2, static=True)
    output = Output(input, rank=_IMAGES)
    scales = Scales.SHARED
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")
    litert_limits = micro_limits = Limits(int32=True)
    takes_images = True

    @property
    def _block(self) -> Shape:
        return integers(self.block_shape, self.input.rank - 2, least=1)

    @property
    def _margins(self) -> Margins:
        return _spatial(margins_in(self.paddings, self.input.rank - 2))

    def shapes(self) -> Sequence[Shape]:
        shape = list(self.input.shape)
        for axis, block in enumerate(self._block, 1):
            padded = shape[axis] + sum(self._margins[axis])
            if padded % block:
                found = f"has {padded} elements along axis {axis} once padded"
                raise self.input.fault(
                    "shape", f"{found}; expected a multiple of the block, {block}"
                )
            shape[0], shape[axis] = shape[0] * block, padded // block
        return [tuple(shape)]

    def moves(self) -> Iterator[Move]:
        yield Move(interior(_as_space(self.output, self._block), self._margins), self.input)

    def emit(self) -> None:
        super().emit()
        fill_margins(_as_space(self.output, self._block), self._margins, real_zero(self.output))

    def unsupported_forms(self, target: str) -> Iterator[str]:
        if target == MICRO and self.output.zero_point and self.paddings.data.any():
            yield "padding with a zero point other than 0"

    def prefers_parts(self, dtype: DType) -> bool:
        """tflite-micro pads with the code 0 here, and with the zero point in PAD."""
        return dtype is DType.INT8 and bool(self.paddings.data.any())

    def parts(self, add: Compose) -> Tensor:
        spatial = self.paddings.data.tolist()
        others = [[0, 0]] * (self.input.rank - len(spatial) - 1)
        padded = add("PAD", self.input, [[0, 0], *spatial, *others])
        return add(self.name, padded, self.block_shape, [[0, 0]] * len(spatial))


@operator("BATCH_TO_SPACE_ND")
class BatchToSpace(Rearranging):
    """The inverse of SPACE_TO_BATCH_ND: interleaves batches, then crops."""

    input = Input(ANY, rank=_IMAGES)
    block_shape = Input(INDICES, rank=1, static=True)
    crops = Input(INDICES, rank=2, static=True)
    scales = Scales.SHARED
    runtimes = Runtimes(litert=EVERY_TYPE, micro="float32 int8")
    litert_limits = micro_limits = Limits(int32=True)
    takes_images = True

    def source(self) -> View:
        block = integers(self.block_shape, self.input.rank - 2, least=1)
        crops = margins_in(self.crops, len(block))
        if self.input.shape[0] % math.prod(block):
            expected = f"a multiple of {math.prod(block)}, for blocks of {list(block)}"
            raise self.input.fault(
                "shape", f"has {self.input.shape[0]} batches; expected {expected}"
            )
        space = _as_space(self.input, block)
        cropped = interior(space, _spatial(crops))
        if min(cropped.shape) < 0:
            found = f"holds {self.crops.data.tolist()}"
            raise self.crops.fault("value", f"{found}; expected to fit {list(space.shape[1:-1])}")
        return cropped


class _Regrouping(Moving):
    """Between an image and one with fewer pixels and more channels."""

    input = Input(ANY, rank=4)
    output = Output(input)
    block_size = Option(1, STEPS)
    scales = Scales.SHARED
    takes_images = True

    def _blocks(self, image: View) -> View:
        """The image with the pixels of each block next to one another."""
        (batch, height, width, channels), side = image.shape, self.block_size
        split = image.reshaped(batch, height // side, side, width // side, side * channels)
        return split.transposed((0, 1, 3, 2, 4))


@operator("SPACE_TO_DEPTH")
class SpaceToDepth(_Regrouping):
    """Makes one pixel of each square block."""

    runtimes = Runtimes(litert="float32 int8 uint8 int32 int64", micro="float32 int8")

    def shapes(self) -> Sequence[Shape]:
        (batch, height, width, channels), side = self.input.shape, self.block_size
        if height % side or width % side:
            expected = f"a height and a width that are multiples of {side}"
            raise self.input.fault(
                "shape", f"has shape {list(self.input.shape)}; expected {expected}"
            )
        return [(batch, height // side, width // side, channels * side**2)]

    def moves(self) -> Iterator[Move]:
        source = self._blocks(self.input)
        yield Move(self.output.reshaped(*source.shape), source)

    def parts(self, add: Compose) -> Tensor:
        (batch, height, width, _), side = self.output.shape, self.block_size
        rows = add("RESHAPE", self.input, [batch * height, side, width, -1])
        return add("RESHAPE", add("TRANSPOSE", rows, [0, 2, 1, 3]), list(self.output.shape))


@operator("DEPTH_TO_SPACE")
class DepthToSpace(_Regrouping):
    """Spreads the channels of each pixel over a square block."""

    runtimes = Runtimes(litert="float32 int8 uint8 int32 int64", micro="float32 int8")

    def shapes(self) -> Sequence[Shape]:
        (batch, height, width, channels), side = self.input.shape, self.block_size
        if channels % side**2:
            found = f"has {channels} channels; expected a multiple of {side**2}"
            raise self.input.fault("shape", found)
        return [(batch, height * side, width * side, channels // side**2)]

    def moves(self) -> Iterator[Move]:
        yield Move(self._blocks(self.output), self.input)

    def parts(self, add: Compose) -> Tensor:
        (batch, height, width, _), side = self.input.shape, self.block_size
        blocks = add("RESHAPE", self.input, [batch * height, width, side, -1])
        return add("RESHAPE", add("TRANSPOSE", blocks, [0, 2, 1, 3]), list(self.output.shape))
