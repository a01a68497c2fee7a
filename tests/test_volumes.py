"""Models of volumes and of video run on the kernels from end to end, and give their source's answers."""

import numpy as np
import pytest
from support import compile_and_compare, noise

UNET = """(float[N,1,D,H,W] x) => (float[N,2,?,?,?] y) {
    a = Conv<pads=[1,1,1,1,1,1]>(x, first)  normed = InstanceNormalization(a, gain, gain)  lit = LeakyRelu(normed)
    pooled = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(lit)  b = Conv<pads=[1,1,1,1,1,1]>(pooled, middle)
    up = ConvTranspose<strides=[2,2,2]>(b, spread, gain)  joined = Concat<axis=1>(lit, up)
    c = Conv<pads=[1,1,1,1,1,1]>(joined, last)  again = InstanceNormalization(c, gain, gain)  y = Conv(again, head) }"""


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fast", 1e-2), ("int8", 5e-2)])
def test_a_unet_of_volumes_stays_channels_last(tmp_path, precision, tolerance):
    weights = {"first": noise(32, 1, 3, 3, 3), "gain": noise(32), "middle": noise(32, 32, 3, 3, 3) / 30}
    weights |= {"spread": noise(32, 32, 2, 2, 2) / 6, "last": noise(32, 64, 3, 3, 3) / 40}
    feed = {"x": noise(2, 1, 6, 8, 10)}
    np.savez(tmp_path / "data.npz", **feed)
    flags = "--precision", precision, "--data", tmp_path / "data.npz"
    found = compile_and_compare(
        tmp_path, UNET, feed, *flags, tolerance=tolerance, head=noise(2, 32, 1, 1, 1), **weights
    )
    assert found.count("Transpose") == 2
    assert not {"Conv", "ConvTranspose", "InstanceNormalization", "MaxPool", "UnfoldDepth"} & set(found)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [(1, ["Convolution"]), (24, ["DepthwiseConvolution"]), (3, ["UnfoldDepth", "GroupedConvolution"] * 3)],
)
@pytest.mark.parametrize("window", ["pads=[2,1,1,0,1,1]", "strides=[2,1,2], dilations=[2,1,1], pads=[1,0,2,3,1,0]"])
def test_a_convolution_of_video_has_any_groups_and_window(tmp_path, groups, expected, window):
    text = f"(float[N,24,T,7,9] x) => (float[N,24,?,?,?] y) {{ y = Conv<group={groups}, {window}>(x, filters, bias) }}"
    weights = {"filters": noise(24, 24 // groups, 3, 3, 3), "bias": noise(24)}
    found = compile_and_compare(tmp_path, text, {"x": noise(2, 24, 5, 7, 9)}, **weights)
    assert sorted(found) == sorted([*expected, "Transpose", "Transpose"])


def test_trilinear_upsampling_and_a_global_pool_join_the_region(tmp_path):
    text = """(float[N,8,D,H,W] x) => (float[N,8,1,1,1] y, float[N,8,?,?,?] large) {
        a = Conv(x, filters)  large = Resize<mode="linear">(a, , scales)  y = GlobalAveragePool(a) }"""
    constants = {"filters": noise(8, 8, 2, 1, 1), "scales": np.array([1, 1, 2, 2, 1.5], np.float32)}
    found = compile_and_compare(tmp_path, text, {"x": noise(2, 8, 4, 5, 6)}, **constants)
    assert {"Resample", "Pool"} <= set(found)
