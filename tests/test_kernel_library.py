"""The kernel library in a user's own program, and the data that it must not mishandle."""

import ctypes
import gc
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, cleave, kernels_path, make_model, noise, open_session, operators, run_model, save


def compiled(folder, text, **weights):
    source = save(make_model(text, **weights), folder / "source.onnx")
    cleave("compile", source, "-o", folder / "result.onnx")
    return source, folder / "result.onnx"


def test_it_may_be_registered_twice(tmp_path):
    source, result = compiled(tmp_path, "(float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }", w=noise(8, 8))
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        options.register_custom_ops_library(kernels_path())
    feed = {"x": noise(2, 8)}
    assert_close(onnxruntime.InferenceSession(result, options).run(None, feed), run_model(source, feed))


@pytest.mark.parametrize("groups", [1, 32])
def test_denormal_weights_are_stored_as_zeros(tmp_path, groups):
    weights = noise(32, 32 // groups, 3, 3)
    weights[weights < 0] = 1e-40
    text = f"(float[1,32,8,8] x) => (float[1,32,6,6] y) {{ y = Conv<group={groups}>(x, w) }}"
    _, result = compiled(tmp_path, text, w=weights)
    (stored,) = (onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(result).graph.initializer)
    assert np.count_nonzero(stored) == np.count_nonzero(weights > 1e-38)


ATTENTION = """(float[1,8,S,64] q, float[1,8,L,64] k, float[1,8,L,64] v, bool[1,1,1,L] mask) => (float[1,8,S,64] y) {
    kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  m = Where(mask, s, fill)
    p = Softmax(m)  y = MatMul(p, v) }"""


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
def test_a_key_that_a_mask_replaces_may_hold_anything(tmp_path, fill):
    source, result = compiled(tmp_path, ATTENTION, fill=np.array(fill, np.float32))
    assert "Attention" in operators(result)
    keys, mask = noise(1, 8, 20, 64) / 8, np.ones((1, 1, 1, 20), bool)
    keys[:, :, 3], keys[:, :, 7], mask[..., [3, 7]] = np.nan, np.inf, False
    feed = {"q": noise(1, 8, 5, 64), "k": keys, "v": noise(1, 8, 20, 64, seed=1), "mask": mask}
    for kernels in (False, True):
        assert_close(run_model(result, feed, kernels=kernels), run_model(source, feed))


def resident_megabytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def test_the_scratch_memory_of_a_long_attention_is_given_back(tmp_path):
    _, result = compiled(tmp_path, ATTENTION, fill=np.array(-np.inf, np.float32))
    before = resident_megabytes()
    keys = np.ones((1, 8, 60_000, 64), np.float32)
    feed = {"q": noise(1, 8, 8, 64), "k": keys, "v": keys, "mask": np.ones((1, 1, 1, 60_000), bool)}
    open_session(result, kernels=True).run(None, feed)
    del keys, feed
    assert resident_megabytes() - before < 100


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (2, 1)])
def test_pools_that_use_up_a_small_image_compile(tmp_path, window, stride, target):
    stage = "c{1} = Conv<pads=[1,1,1,1]>(p{0}, w)  p{1} = MaxPool<kernel_shape=[{2},{2}], strides=[{3},{3}]>(c{1})"
    stages = "  ".join(stage.format(i, i + 1, window, stride) for i in range(4))
    text = f"(float[N,16,H,W] p0) => (float[N,16,?,?] p4) {{ {stages} }}"
    source = save(make_model(text, w=noise(16, 16, 3, 3) / 12), tmp_path / "source.onnx")
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--target", target, "--strict")
    feed = {"p0": noise(1, 16, 32, 48)}
    assert_close(run_model(tmp_path / "result.onnx", feed, kernels=True), run_model(source, feed), 1e-4)
