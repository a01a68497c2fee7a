"""Pictures and single arrays as a model's inputs, against Pillow."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import cleave, make_model, noise, save


@pytest.fixture
def picture():
    coarse = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((48, 32), Image.Resampling.BICUBIC)


def as_input(folder, declaration, file):
    model = save(make_model(f"({declaration} x) => ({declaration} y) {{ y = Identity(x) }}"), folder / "m.onnx")
    cleave("run", model, "--data", file, "-o", folder / "y.npy")
    return np.load(folder / "y.npy")


def test_a_png_takes_the_inputs_layout_type_and_size(tmp_path, picture):
    picture.save(png := tmp_path / "a picture.PNG")
    pixels = np.asarray(picture)
    np.testing.assert_array_equal(as_input(tmp_path, "uint8[H,W,3]", png), pixels, strict=True)
    planes = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    np.testing.assert_array_equal(as_input(tmp_path, "float[N,3,H,W]", png), planes, strict=True)
    small = np.asarray(picture.resize((20, 10), Image.Resampling.BILINEAR), np.float32)
    np.testing.assert_allclose(as_input(tmp_path, "float[1,10,20,3]", png)[0], small, atol=1)
    picture.convert("L").save(png)
    np.testing.assert_array_equal(as_input(tmp_path, "uint8[1,1,H,W]", png)[0, 0], picture.convert("L"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_turned_upright(tmp_path, picture, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.save(jpeg := tmp_path / "photo.jpg", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(jpeg)), np.float32)
    np.testing.assert_allclose(as_input(tmp_path, "float[H,W,3]", jpeg), expected, atol=2)


def test_each_input_takes_a_file_of_its_own(tmp_path, picture):
    model = save(
        make_model("(float[H,W,3] x, float[3] gain) => (float[H,W,3] y) { y = Mul(x, gain) }"), tmp_path / "m.onnx"
    )
    picture.save(tmp_path / "x.png")
    np.save(tmp_path / "gain.npy", noise(3))
    cleave("run", model, "--data", "x=x.png,gain=gain.npy", "-o", "y.npy", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.asarray(picture) * noise(3))
    assert "NAME=FILE" in cleave("run", model, "--data", tmp_path / "x.png", status=1).stderr


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
def test_a_damaged_picture_or_an_input_that_is_none_is_named(tmp_path, picture, name):
    picture.save(path := tmp_path / name)
    flat = save(make_model("(float[N,10] x) => (float[N,10] y) { y = Neg(x) }"), tmp_path / "flat.onnx")
    assert "no image" in cleave("run", flat, "--data", path, status=1).stderr
    path.write_bytes(path.read_bytes()[:-200])
    model = save(make_model("(float[H,W,3] x) => (float[H,W,3] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    assert "damaged" in cleave("run", model, "--data", path, status=1).stderr


def test_the_orientation_is_found_after_a_long_segment(tmp_path, picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.save(jpeg := tmp_path / "photo.jpg", exif=exif)
    comment = b"Exif\0\0".ljust(8000)
    contents = jpeg.read_bytes()
    jpeg.write_bytes(contents[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment + contents[2:])
    assert as_input(tmp_path, "float[H,W,3]", jpeg).shape == (48, 32, 3)
