"""Folders of pictures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.samples import port, read

from ringlet.data import DataOptions, Samples
from ringlet.errors import DataError
from ringlet.graph import Quantization

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
INPUT = port([1, 8, 12, 3])


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "picture.PNG")
    (tmp_path / "README.txt").write_text("not a picture")
    return tmp_path


def test_normalization_must_be_stated(folder):
    with pytest.raises(DataError, match="mean and std"):
        read(folder, INPUT)
    with pytest.raises(DataError, match="multiply mean and std by 255"):
        read(folder, INPUT, mean=0.5, std=0.5)


def test_mean_and_std_follow_the_channel_order_and_layout(folder):
    options = {"mean": (10, 20, 30), "std": (2, 4, 8), "channel_order": "bgr"}
    expected = (PIXELS[..., ::-1] - [10.0, 20, 30]) / [2, 4, 8]
    assert_array_equal(read(folder, INPUT, **options)[0][0, 0], expected)
    [channels_first] = read(folder, port([1, 3, 8, 12]), **options)
    assert_array_equal(channels_first[0, 0], np.moveaxis(expected, -1, 0))


def test_pixels_can_be_codes(folder):
    quantized = port([1, 8, 12, 3], "uint8", quant=Quantization(1 / 128, 128))
    assert_array_equal(read(folder, quantized, raw=True)[0][0, 0], PIXELS / 128 - 1)


def test_a_crop_keeps_the_centre(folder):
    [values] = read(folder, port([1, 4, 4, 3]), std=1, crop=0.5)
    assert_array_equal(values[0, 0], PIXELS[2:6, 4:8])


def test_resizing_is_stated(folder):
    samples = Samples(folder, [port([1, 4, 6, 3])], DataOptions(std=1, resize="box"))
    [[values]] = samples
    assert_allclose(values[0], PIXELS.reshape(4, 2, 6, 2, 3).mean((1, 3)), atol=1)
    assert "images stretched to 6x4 (box)" in samples.notes
    assert '1 file left out, such as "README.txt"' in samples.notes


def test_open_dimensions_keep_the_size(folder):
    assert_array_equal(read(folder, port([-1, -1, -1, 3]), std=1)[0][0, 0], PIXELS)


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert_array_equal(read(tmp_path, port([1, 8, 12]), std=1)[0][0, 0], PIXELS[..., 0])


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "sideways.png", exif=exif)
    assert_array_equal(read(tmp_path, INPUT, std=1)[0][0, 0], PIXELS)


def test_numbered_folders_are_labels(tmp_path):
    for label in (10, 2):
        (tmp_path / str(label)).mkdir()
        Image.new("L", (12, 8), label).save(tmp_path / str(label) / "flat.jpg", quality=100)
    samples = Samples(tmp_path, [INPUT], DataOptions(std=1))
    assert [values.mean() for [values] in samples] == samples.labels.tolist() == [2, 10]


def test_a_truncated_picture_is_named(folder):
    (folder / "short.png").write_bytes((folder / "picture.PNG").read_bytes()[:100])
    with pytest.raises(DataError, match=r"short\.png is damaged"):
        read(folder, INPUT, std=1)


def test_too_many_pixels_are_named_as_that(folder, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(DataError, match="more pixels than the limit of 20; scale it down"):
        read(folder, INPUT, std=1)
