"""--input, --output, --dim, --opset and preprocessing."""

import numpy as np
import onnx
import pytest
from support import DECODER, assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

BRANCHY = """(float[N,3] x, float[N,3] extra, bool train) => (float[N,3] y) {
    hidden = Relu(x)
    mixed = Add(hidden, extra)
    y = If(train) <
        then_branch = a () => (float[N,3] t) { t = Neg(mixed) },
        else_branch = b () => (float[N,3] e) { e = Exp(mixed) }> }"""
MEAN, SCALE = np.array([10, 20, 30], np.float32), np.array([2, 4, 8], np.float32)


@pytest.fixture
def edit(tmp_path):
    def apply(model, *flags, status=0):
        result = tmp_path / "out.onnx"
        command = ["compile", save(model, tmp_path / "in.onnx"), "-o", result, "--target", "onnx", *flags]
        if status:
            return cleave(*command, status=status).stderr
        assert cleave_json(*command)["verification"]["status"] == "verified"
        onnx.checker.check_model(result, full_check=True)
        return result

    return apply


def interface(path):
    (info,) = cleave_json("inspect", path)["models"]
    return [f"{entry['name']} {entry['type']}" for entry in info["inputs"] + info["outputs"]]


def convolution(pads=0):
    text = f"(float[N,3,H,W] x) => (float[N,2,A,B] y) {{ y = Conv<pads=[{pads},{pads},{pads},{pads}]>(x, w) }}"
    return make_model(text, w=noise(2, 3, 3, 3))


def test_freezing_decides_a_branch(edit):
    result = edit(make_model(BRANCHY), "--input", "train->False")
    assert operators(result) == ["Relu", "Add", "Exp"]
    assert interface(result) == ["x f32[N,3]", "extra f32[N,3]", "y f32[N,3]"]


def test_freezing_a_list(edit):
    result = edit(make_model(BRANCHY), "--input", "train->true,extra[1 3]->[1 2 -3.5]")
    expected = -(np.maximum(noise(2, 3), 0) + np.array([1, 2, -3.5], np.float32))
    assert_close(run_model(result, {"x": noise(2, 3)}), [expected])


def test_cutting_drops_what_is_no_longer_needed(edit):
    result = edit(make_model(BRANCHY), "--input", "hidden[2,3]", "--output", "mixed")
    assert interface(result) == ["extra f32[N,3]", "hidden f32[2,3]", "mixed f32[2,3]"]
    assert operators(result) == ["Add"]
    assert interface(edit(make_model(BRANCHY), "--output", "hidden")) == ["x f32[N,3]", "hidden f32[N,3]"]


def test_shapes_and_dimensions(edit):
    assert interface(edit(convolution(), "--input", "x[1,3,9,8]")) == ["x f32[1,3,9,8]", "y f32[1,2,7,6]"]
    assert interface(edit(convolution(1), "--dim", "N=2", "--dim", "W=5")) == ["x f32[2,3,H,5]", "y f32[2,2,H,5]"]
    fixed = make_model("(float[1,3] x) => (float[1,3] y) { y = Neg(x) }")
    assert run_model(edit(fixed, "--input", "x[?,3]"), {"x": noise(4, 3)})[0].shape == (4, 3)


@pytest.mark.parametrize("pads", [0, 1])
def test_preprocessing_is_reverse_then_mean_then_scale(edit, tmp_path, pads):
    flags = ["--scale", "2,4,8", "--mean", "x[10,20,30]", "--reverse-channels", "--input", "x{u8}"]
    result = edit(convolution(pads), *flags)
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 6, 5), np.uint8)
    prepared = (image[:, ::-1] - MEAN[:, None, None]) / SCALE[:, None, None]
    assert_close(run_model(result, {"x": image}), run_model(tmp_path / "in.onnx", {"x": prepared}))
    # Padding adds zeros after the mean was subtracted, so there the mean cannot fold.
    assert len(operators(result)) == (3 if pads else 2)


def test_preprocessing_finds_channels_last(edit):
    result = edit(make_model("(float[1,4,4,3] x) => (float[1,4,4,3] y) { y = Tanh(x) }"), "--mean", "(10,20,30)")
    assert_close(run_model(result, {"x": noise(1, 4, 4, 3) + MEAN}), [np.tanh(noise(1, 4, 4, 3))])


@pytest.mark.parametrize("opset", [9, 11, 13, 21, 24])
def test_opsets_up_and_down(edit, opset):
    result = edit(onnx.load(DECODER), "--opset", opset)
    assert onnx.load(result).opset_import[0].version == opset


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "hiden"], 'did you mean "hidden"'),
        (["--output", "mixd"], 'did you mean "mixed"'),
        (["--dim", "M=1"], 'did you mean "N"'),
        (["--input", "x[2]"], "cannot have the shape [2]"),
        (["--input", "x[2,4]"], "do not broadcast"),
        (["--input", "extra->[1,2]"], "give its shape"),
        (["--mean", "1,2,3"], "fits several inputs"),
        (["--mean", "x[1,2]"], "has 2 values"),
        (["--reverse-channels"], "rank 4 with 3 channels"),
    ],
)
def test_an_edit_that_does_not_fit(edit, flags, message):
    assert message in edit(make_model(BRANCHY), *flags, status=1)


def test_an_opset_that_is_too_old(edit):
    model = make_model("(float[3,3] x) => (float[3,3] y) { y = Trilu(x) }")
    assert "opset 11 has no Trilu" in edit(model, "--opset", 11, status=1)
