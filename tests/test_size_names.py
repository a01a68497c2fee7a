"""Where inputs' sizes share a name but are fed unequal, the result gives the source's answers or fails."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from support import assert_close, cleave, make_model, noise, operators, run_model, save

# The heads are taken apart by the mask's sizes, so they fuse only if those are the tokens' too.
ATTENTION = """(float[B,T,32] x, float[B,1,1,T] mask) => (float[B,T,32] y) {
    s = Shape(mask)  sizes = Gather(s, ends)  apart = Concat<axis=0>(sizes, heads)
    joined = Concat<axis=0>(sizes, width)
    r = Reshape(x, apart)  q = Transpose<perm=[0,2,1,3]>(r)  k = Transpose<perm=[0,2,3,1]>(r)
    a = MatMul(q, k)  m = Add(a, mask)  p = Softmax(m)  h = MatMul(p, q)
    t = Transpose<perm=[0,2,1,3]>(h)  y = Reshape(t, joined) }"""


def compiled(folder, text, *flags, **constants):
    source = save(make_model(text, **constants), folder / "m.onnx")
    cleave("compile", source, "-o", folder / "c.onnx", *flags)
    return source, folder / "c.onnx"


def assert_refused(path, feed, **options):
    with pytest.raises((Fail, RuntimeException), match="sizes with one name must be equal"):
        run_model(path, feed, **options)


@pytest.mark.parametrize("sizes", ["1,3,free,free", "free,3,free,free"])
def test_a_name_that_one_input_repeats_proves_nothing(tmp_path, sizes):
    nodes = "t = Transpose<perm=[0,1,3,2]>(x)  s = Shape(x)  y = Reshape(t, s)"
    text = f"(float[{sizes}] x) => (float[?,?,?,?] y) {{ {nodes} }}"
    source, result = compiled(tmp_path, text)
    feed = {"x": noise(1, 3, 4, 6)}
    assert_close(run_model(result, feed, kernels=True), run_model(source, feed))
    assert onnx.load(result).graph.input == onnx.load(source).graph.input


@pytest.mark.parametrize(
    "text",
    [
        "(float[?,4] y) { s = Shape(b)  e = Expand(a, s)  y = Neg(e) }",
        "(bool y) { m = Size(a)  n = Size(b)  y = Equal(m, n) }",
    ],
)
def test_a_small_gain_is_not_worth_a_check(tmp_path, text):
    source, result = compiled(tmp_path, f"(float[N,4] a, float[N,4] b) => {text}")
    feed = {"a": noise(1, 4), "b": noise(3, 4)}
    np.testing.assert_array_equal(run_model(result, feed)[0], run_model(source, feed)[0], strict=True)


@pytest.mark.parametrize("optimise", [False, True])
def test_a_fusion_that_needs_the_names_stays_and_checks_them(tmp_path, optimise):
    constants = {"ends": np.array([0, 3]), "heads": np.array([2, 16]), "width": np.array([32])}
    source, result = compiled(tmp_path, ATTENTION, **constants)
    cleave("compile", result, "-o", tmp_path / "again.onnx")
    feed = {"x": noise(3, 4, 32), "mask": noise(3, 1, 1, 4)}
    for path in (result, tmp_path / "again.onnx"):
        assert "Attention" in operators(path)
        assert "Transpose" not in operators(path)
        assert_close(run_model(path, feed, optimise, kernels=True), run_model(source, feed))
        assert_refused(path, feed | {"mask": noise(1, 1, 1, 4)}, optimise=optimise, kernels=True)


@pytest.mark.parametrize(("output", "last"), [("float[?,4] y", "Abs"), ("float y", "ReduceSum<keepdims=0>")])
@pytest.mark.parametrize("opset", [9, 18])
def test_the_check_fails_the_run(tmp_path, output, last, opset):
    steps = " ".join(f"h{i + 1} = Tanh(h{i})  e{i} = Expand(h{i}, s)" for i in range(20))
    total = ", ".join(f"e{i}" for i in range(20))
    nodes = f"s = Shape(b)  h0 = Neg(a)  {steps}  z = Sum({total})  y = {last}(z)"
    text = f"(float[N,4] a, float[N,4] b) => ({output}) {{ {nodes} }}"
    source, result = compiled(tmp_path, text, "--target", "onnx", "--opset", opset)
    onnx.checker.check_model(result, full_check=True)
    assert "Expand" not in operators(result)
    feed = {"a": noise(3, 4), "b": noise(3, 4)}
    assert_close(run_model(result, feed), run_model(source, feed))
    assert_refused(result, feed | {"a": noise(1, 4)}, optimise=True)


def test_a_timestep_that_the_source_broadcasts_may_have_one_element(tmp_path):
    steps = " ".join(f"h{i + 1} = Tanh(h{i})  e{i} = Expand(h{i}, batch)" for i in range(20))
    total = ", ".join(f"e{i}" for i in range(20))
    nodes = f"batch = Shape(x)  t = Expand(step, batch)  h0 = Neg(z)  {steps}  y = Sum(t, {total})"
    source, result = compiled(tmp_path, f"(float[B] x, float[B] step, float[B] z) => (y) {{ {nodes} }}")
    assert operators(result).count("Expand") == 1
    for count in (1, 3):
        feed = {"x": noise(3), "z": noise(3), "step": noise(count)}
        assert_close(run_model(result, feed, optimise=True), run_model(source, feed))
    assert_refused(result, {"x": noise(1), "z": noise(1), "step": noise(3)})


def test_an_input_that_the_branch_does_not_read_may_have_any_size(tmp_path):
    """Optimum feeds a merged decoder's first step with empty caches."""
    text = """(float[B,T,32] x, float[B,T,32] cache, bool uses_cache) => (float[B,T,32] y) {
        y = If(uses_cache) <
            then_branch = cached () => (float[B,T,32] a) { m = MatMul(x, w)  a = Add(m, cache) },
            else_branch = fresh () => (float[B,T,32] b) {
                n = MatMul(x, w)  s = Shape(x)  e = Expand(n, s)  b = Add(e, x) }> }"""
    source, result = compiled(tmp_path, text, w=noise(32, 32))
    for cache, uses_cache in ((noise(2, 0, 32), False), (noise(2, 5, 32), True)):
        feed = {"x": noise(2, 5, 32, seed=1), "cache": cache, "uses_cache": np.array(uses_cache)}
        assert_close(run_model(result, feed, kernels=True), run_model(source, feed))
