"""Verification accepts every correct compile, and says only what it has shown."""

import numpy as np
import pytest
from support import cleave, cleave_json, make_model, noise, save


def verdict(tmp_path, text, *flags, **constants):
    source = save(make_model(text, **constants), tmp_path / "model.onnx")
    return cleave_json("compile", source, "-o", tmp_path / "out.onnx", *flags)["verification"]


def compared(tmp_path, first, second, status, **constants):
    paths = [save(make_model(text, **constants), tmp_path / f"{i}.onnx") for i, text in enumerate((first, second))]
    return cleave_json("compare", *paths, status=status)


@pytest.mark.parametrize(
    ("text", "constants"),
    [
        ("(int64[B,T] ids) => (float[B,T,2] y) { y = Gather(table, ids) }", {"table": noise(3, 2)}),
        ("(float[N] x) => (float[N] y) { y = Log(x) }", {}),
        ("(float[B,1,H,W] x) => (float[B,16,h,w] y) { y = SpaceToDepth<blocksize=4>(x) }", {}),
        ("(float[A,3] p, float[B,3] q) => (float[A,3] y) { y = Add(p, q) }", {}),
        (
            "(float[B,P] p, float[B,T] x, float[B,L] m) => (float[B,L] y) { c = Concat<axis=1>(p, x) y = Mul(c, m)}",
            {},
        ),
        (
            """(float[1,T] x, float[1,L,1] mask, float[1,P,2] p, float[1,Q,2] q, float[1,R,2] r) => (float[1,L,2] y) {
                past = Sum(p, q, r)  column = Unsqueeze(x, last)  new = Concat<axis=2>(column, column)
                all = Concat<axis=1>(past, new)  y = Mul(all, mask) }""",
            {"last": np.array([2])},
        ),
        ("(int64[2] size) => (float[H,W] y) { y = ConstantOfShape(size) }", {}),
        ("(int32[8] a, int32[8] b) => (int32[8] y) { y = Div(a, b) }", {}),
    ],
)
def test_it_finds_inputs_that_the_model_accepts(tmp_path, text, constants):
    result = verdict(tmp_path, text, **constants)
    assert result["status"] == "verified"
    assert [each["status"] for each in result["input_sets"][:2]] == ["verified", "verified"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[4] x) => (float[4] y) { r = RandomNormalLike(x)  y = Add(x, r) }", "is random"),
        ("(float[4] x) => (float[4] y) { z = Sub(x, x)  y = Div(z, z) }", "nothing finite"),
        ("(float[N] x) => (float[37,41] y) <int64[2] s = {37, 41}> { y = Reshape(x, s) }", "--data"),
        ("(float[1] x) => (float[A,B] y) <int64[2] s = {65536, 65536}> { y = Expand(x, s) }", "would take"),
    ],
)
def test_it_says_when_it_has_shown_nothing(tmp_path, text, reason):
    result = verdict(tmp_path, text)
    assert result["status"] == "inconclusive"
    assert reason in result["reason"]
    assert "verified" not in cleave("compile", tmp_path / "model.onnx", "-o", tmp_path / "out.onnx").stdout


def test_real_data_and_expected_outputs(tmp_path):
    text = "(float[N] x) => (float[37,41] y) <int64[2] s = {37, 41}> { y = Reshape(x, s) }"
    np.savez(tmp_path / "in.npz", x=noise(37 * 41))
    np.savez(tmp_path / "right.npz", y=noise(37 * 41).reshape(37, 41))
    np.savez(tmp_path / "wrong.npz", y=noise(37, 41))
    flags = ["--data", tmp_path / "in.npz", "--expect"]
    assert verdict(tmp_path, text, *flags, tmp_path / "right.npz")["status"] == "verified"
    failed = cleave(
        "compile", tmp_path / "model.onnx", "-o", tmp_path / "no.onnx", *flags, tmp_path / "wrong.npz", status=3
    )
    assert "wrong.npz" in failed.stderr
    assert not (tmp_path / "no.onnx").exists()


def test_a_fault_that_only_a_large_timestep_shows(tmp_path):
    plain = "(float[1] t) => (float[1] y) { y = Sin(t) }"
    clipped = "(float[1] t) => (float[1] y) <float most = {100}> { c = Min(t, most)  y = Sin(c) }"
    assert "large scalars" in compared(tmp_path, plain, clipped, status=3)["reason"]


def test_a_fault_that_only_unequal_sizes_show(tmp_path):
    header = "(float[1,H,W] x) => (int64[1] y)"
    compared(tmp_path, header + "{ y = Shape<start=2>(x) }", header + "{ y = Shape<start=1, end=2>(x) }", status=3)


def test_a_nan_is_never_close(tmp_path):
    header = "(float[16] x) => (float[16] y)"
    assert "nan" in compared(tmp_path, header + "{ y = Abs(x) }", header + "{ r = Sqrt(x) y = Mul(r, r) }", 3)["reason"]


def test_jumps_from_rounding_are_inconclusive_but_real_faults_are_not(tmp_path):
    header = "(float[200000] x) => (float[200000] y)"
    source = header + "{ a = Mul(x, p)  b = Mul(a, q)  y = Floor(b) }"
    constants = {"p": np.array(33.3, np.float32), "q": np.array(7.77, np.float32)}
    reordered = header + "{ k = Mul(p, q)  b = Mul(x, k)  y = Floor(b) }"
    input_sets = compared(tmp_path, source, reordered, 0, **constants)["input_sets"]
    assert any(each["status"] == "inconclusive" and "as far under rounding" in each["reason"] for each in input_sets)
    wrong = header + "{ b = Mul(x, p)  y = Floor(b) }"
    assert compared(tmp_path, source, wrong, 3, **constants)["status"] == "differs"


def test_winograds_rounding_is_not_taken_for_a_fault(tmp_path):
    """Tanh shrinks large sums to 1, and leaves their rounding errors as they are."""
    text = "(float[1,32,48,48] x) => (float[1,32,48,48] y) { c = Conv<pads=[1,1,1,1]>(x, w)  y = Tanh(c) }"
    result = verdict(tmp_path, text, w=noise(32, 32, 3, 3))
    assert result["status"] == "verified"
