"""Operators whose form changed between opsets keep their meaning when they are raised and lowered."""

import numpy as np
import onnx
import pytest
from support import assert_close, cleave, make_model, noise, operators, run_model, save

X = noise(2, 4, 3, 5)
CONSTANTS = {
    "one": np.array([1]),
    "last": np.array([-1]),
    "three": np.array([3]),
    "sizes": np.array([1, 3]),
    "pads": np.array([1, 2]),
    "low": np.array(-0.5, np.float32),
    "doubling": np.array([1, 1, 2, 2], np.float32),
    "gain": noise(5),
    "per_group": noise(2),
    "per_channel": noise(4),
    "weights": noise(60, 3),
}

# Nodes from x to y, the opset that they are written for, and the oldest that they can be converted to.
FORMS = {
    "flat softmax": ("y = Softmax(x)", 11, 9),
    "softmax over an inner axis": ("y = LogSoftmax<axis=1>(x)", 13, 9),
    "clip by attributes": ("y = Clip<min=-0.5, max=0.25>(x)", 9, 9),
    "clip by inputs": ("y = Clip(x, low)", 13, 9),
    "pad by attributes": ("y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)", 9, 9),
    "pad with axes": ("y = Pad(x, pads, low, three)", 18, 9),
    "slice by attributes": ("y = Slice<starts=[1], ends=[3], axes=[1]>(x)", 9, 9),
    "slice by inputs": ("y = Slice(x, one, three, one, one)", 13, 9),
    "split by attribute": ("a, b = Split<axis=1, split=[1,3]>(x)  y = Mul(a, b)", 11, 9),
    "uneven split": ("a, b = Split<axis=2, num_outputs=2>(x)  y = Mul(a, b)", 18, 9),
    "reductions by attribute": ("s = ReduceSum<axes=[1]>(x)  y = ReduceMax<axes=[3], keepdims=0>(s)", 11, 9),
    "reduction by input": ("y = ReduceMean(x, sizes)", 18, 9),
    "unsqueeze by attribute": ("y = Unsqueeze<axes=[1]>(x)", 11, 9),
    "negative axes": ("u = Unsqueeze(x, last)  s = Squeeze(u, last)  y = ReduceSum(s, last)", 13, 9),
    "negative axis": ("s = Slice(x, one, three, last)  y = Flatten<axis=-1>(s)", 13, 9),
    "top k by attribute": ("y, indices = TopK<k=2>(x)", 9, 9),
    "upsample": ('y = Upsample<mode="linear">(x, doubling)', 9, 9),
    "first resize": ("y = Resize(x, doubling)", 10, 9),
    "resize with modes": ('y = Resize<mode="linear">(x, "", doubling)', 19, 11),
    "gemm without a bias": ("rows = Flatten(x)  y = Gemm<alpha=0.5>(rows, weights)", 13, 9),
    "gelu": ('y = Gelu<approximate="tanh">(x)', 20, 9),
    "hard swish": ("y = HardSwish(x)", 14, 9),
    "layer norm": ("y = LayerNormalization(x, gain, gain)", 17, 9),
    "rms norm": ("y = RMSNormalization(x, gain)", 23, 9),
    "group norm by group": ("y = GroupNormalization<num_groups=2>(x, per_group, per_group)", 18, 9),
    "group norm by channel": ("y = GroupNormalization<num_groups=2>(x, per_channel, per_channel)", 21, 9),
}


def source_of(nodes, opset, folder):
    constants = {name: value for name, value in CONSTANTS.items() if name in nodes}
    return save(make_model(f"(float[N,4,3,5] x) => (y) {{ {nodes} }}", opset, **constants), folder / "source.onnx")


@pytest.mark.parametrize("form", FORMS)
def test_conversion_keeps_the_answers(tmp_path, form):
    nodes, own, oldest = FORMS[form]
    source, result = source_of(nodes, own, tmp_path), tmp_path / "result.onnx"
    expected = run_model(source, {"x": X})
    for opset in (opset for opset in (9, 10, 11, 13, 17, 18, 21, 23) if opset >= oldest):
        cleave("compile", source, "-o", result, "--target", "onnx", "--opset", opset, "--no-verify")
        assert [(entry.domain, entry.version) for entry in onnx.load(result).opset_import] == [("", opset)]
        onnx.checker.check_model(result, full_check=True)
        assert_close(run_model(result, {"x": X}), expected)


@pytest.mark.parametrize(
    ("nodes", "opset", "reason"),
    [
        ("y = Trilu(x)", 13, "no Trilu"),
        ('y = Pad<mode="wrap">(x, pads, "", three)', 18, "wrap"),
        ("y = Slice(x, one, three, one, three)", 9, "steps"),
    ],
)
def test_what_an_opset_cannot_hold_is_refused(tmp_path, nodes, opset, reason):
    result = tmp_path / "result.onnx"
    refusal = cleave(
        "compile", source_of(nodes, 19, tmp_path), "-o", result, "--target", "onnx", "--opset", opset, status=1
    )
    assert reason in refusal.stderr
    assert not result.exists()


def test_a_newer_opset_brings_its_fusions(tmp_path):
    source = source_of("y = Gelu(x)", 20, tmp_path)
    cleave("compile", source, "-o", tmp_path / "old.onnx", "--target", "onnx", "--opset", 13)
    assert "Erf" in operators(tmp_path / "old.onnx")
    cleave("compile", tmp_path / "old.onnx", "-o", tmp_path / "new.onnx", "--target", "onnx", "--opset", 20)
    assert operators(tmp_path / "new.onnx") == ["Gelu"]


def test_a_flat_softmax_keeps_an_empty_axis(tmp_path):
    source = save(make_model("(float[2,3,E] x) => (float[2,3,E] y) { y = Softmax(x) }", 11), tmp_path / "model.onnx")
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--opset", 18)
    assert run_model(tmp_path / "result.onnx", {"x": noise(2, 3, 0)})[0].shape == (2, 3, 0)


@pytest.mark.parametrize("sizes", ["[5]", "[M,5]"])
def test_opset_7_has_no_maximum_that_broadcasts(tmp_path, sizes):
    source = save(make_model(f"(float[N,5] x, float{sizes} z) => (y) {{ y = Max(x, z) }}", 13), tmp_path / "m.onnx")
    assert "broadcast" in cleave("compile", source, "--target", "onnx", "--opset", 7, status=1).stderr


BY_CHANNEL = CONSTANTS["per_channel"][:, None, None]


@pytest.mark.parametrize("flags", [(), ("--target", "onnx"), ("--target", "onnx", "--opset", 13)])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Add<broadcast=1, axis=1>(x, per_channel)", X + BY_CHANNEL),
        ("y = Mul<broadcast=1>(x, gain)", X * CONSTANTS["gain"]),
        ("y = PRelu(x, per_channel)", np.where(X > 0, X, X * BY_CHANNEL)),
        ("y = Dropout<is_test=1>(x)", X),
        ("rows = Flatten(x)  y = Gemm<broadcast=1>(rows, weights, low)", X.reshape(2, 60) @ CONSTANTS["weights"] - 0.5),
    ],
)
def test_opset_6_is_raised(tmp_path, nodes, expected, flags):
    cleave("compile", source_of(nodes, 6, tmp_path), "-o", tmp_path / "result.onnx", *flags)
    assert_close(run_model(tmp_path / "result.onnx", {"x": X}), [expected])


def test_opset_6_in_training_mode_stays_as_it_is(tmp_path):
    source = source_of("d = Dropout(x)  y = Add<broadcast=1, axis=1>(d, per_channel)", 6, tmp_path)
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--no-verify")
    result = onnx.load(tmp_path / "result.onnx")
    assert result.opset_import[0].version == 6
    assert {attribute.name for attribute in result.graph.node[1].attribute} == {"axis", "broadcast"}


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_the_mask_of_dropout_keeps_its_value(tmp_path, opset):
    source = source_of("d, mask = Dropout(x)  m = Cast<to=1>(mask)  y = Add(d, m)", opset, tmp_path)
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--opset", 18)
    assert_close(run_model(tmp_path / "result.onnx", {"x": X}), run_model(source, {"x": X}))
