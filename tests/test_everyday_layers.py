"""Whole blocks of everyday models reach the kernels, in each precision, and `compile` says what did not."""

import numpy as np
import onnx
import pytest
from support import (
    cleave,
    cleave_json,
    compile_and_compare,
    make_model,
    noise,
)

SQUEEZE_EXCITE = """(float[N,32,H,W] x) => (float[N,32,H,W] y) {
    wide = Conv(x, up)  lit = Relu(wide)  mixed = Conv<group=96, pads=[2,2,2,2]>(lit, taps)
    mean = ReduceMean(mixed, axes)  logits = Conv(mean, excite)  gate = Sigmoid(logits)
    scaled = Mul(gate, mixed)  narrow = Conv(scaled, down)  y = Add(narrow, x) }"""


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fast", 2e-3), ("int8", 5e-2)])
def test_a_squeeze_excite_block_needs_no_pass_for_its_mean_or_its_scale(tmp_path, precision, tolerance):
    np.savez(tmp_path / "samples.npz", x=noise(16, 32, 14, 14))
    flags = ["--precision", precision, *(["--data", tmp_path / "samples.npz"] if precision == "int8" else [])]
    weights = {"up": noise(96, 32, 1, 1) / 6, "taps": noise(96, 1, 5, 5) / 5, "excite": noise(96, 96, 1, 1) / 10}
    weights |= {"down": noise(32, 96, 1, 1) / 10, "axes": np.array([2, 3])}
    feed = {"x": noise(3, 32, 9, 17)}
    found = compile_and_compare(tmp_path, SQUEEZE_EXCITE, feed, *flags, tolerance=tolerance, **weights)
    assert "SeparableConvolution" in found
    assert not {"Pool", "Mul", "Elementwise", "Add"} & set(found)


WINDOWS = """(float[B,4,6,8] image) => (float[?,6,8] y) {
    tokens = Reshape(image, by_window)  qkv = MatMul(tokens, w)  five = Reshape(qkv, by_head)
    packed = Transpose<perm=[2,0,3,1,4]>(five)
    q = Gather(packed, zero)  k = Gather(packed, one)  v = Gather(packed, two)
    turned = Transpose<perm=[0,1,3,2]>(k)  raw = MatMul(q, turned)  biased = Add(raw, relative)
    wide = Reshape(biased, by_image)  masked = Add(wide, mask)  scores = Reshape(masked, merged)
    weights = Softmax(scores)  mixed = MatMul(weights, v)  back = Transpose<perm=[0,2,1,3]>(mixed)
    y = Reshape(back, by_window) }"""


@pytest.mark.parametrize("mask_shape", [(1, 4, 1, 6, 6), (4, 2, 6, 6), (6, 6)])
@pytest.mark.parametrize("batch", ["B", "3"])
def test_attention_within_shifted_windows_is_one_operator(tmp_path, batch, mask_shape):
    integers = {"by_window": [-1, 6, 8], "by_head": [-1, 6, 3, 2, 4], "by_image": [-1, 4, 2, 6, 6]}
    integers |= {"merged": [-1, 2, 6, 6], "zero": 0, "one": 1, "two": 2}
    constants = {name: np.array(numbers) for name, numbers in integers.items()}
    constants |= {"w": noise(8, 24) / 3, "relative": noise(1, 2, 6, 6), "mask": noise(*mask_shape) * 3}
    text = WINDOWS.replace("[B,", f"[{batch},")
    found = compile_and_compare(tmp_path, text, {"image": noise(3, 4, 6, 8)}, **constants)
    assert "Attention" in found
    assert not {"Softmax", "Transpose", "Split"} & set(found)


@pytest.mark.parametrize(
    "sizes",
    [
        "given = Shape<start=2>(x)  more = Add(given, one)  halves = Div(more, two)  sizes = Mul(halves, two)",
        "sizes = Shape<start=2>(joined)",
    ],
    ids=["as dynamo computes them", "as TorchScript reads them"],
)
def test_the_sizes_after_a_skip_connection_hold_up_no_fusion(tmp_path, sizes):
    text = f"""(float[1,16,H,W] x) => (float[1,32,?,?] y, int64[2] sizes) {{
        low = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)  high = Resize<mode="nearest">(low, "", scales)
        smooth = Conv<pads=[1,1,1,1]>(high, w)  joined = Concat<axis=1>(smooth, x)
        {sizes}
        target = Concat<axis=0>(front, sizes)  y = Reshape(joined, target) }}"""
    constants = {"w": noise(16, 16, 3, 3) / 12, "scales": np.float32([1, 1, 2, 2]), "front": np.array([1, 32])}
    constants |= {"one": np.array(1), "two": np.array(2)}
    found = compile_and_compare(tmp_path, text, {"x": noise(1, 16, 8, 12)}, **constants)
    assert not {"Reshape", "NearestUpsample"} & set(found)


@pytest.mark.parametrize(("batch", "interleaves"), [("1", 0), ("N", 3)])
def test_the_units_of_a_shufflenet_stay_channels_last(tmp_path, batch, interleaves):
    units = "".join(
        f"""kept{i}, taken{i} = Split<axis=1, num_outputs=2>(x{i})  mixed{i} = Conv(taken{i}, half)
        joined{i} = Concat<axis=1>(kept{i}, mixed{i})  groups{i} = Reshape(joined{i}, apart)
        swapped{i} = Transpose<perm=[0,2,1,3,4]>(groups{i})  x{i + 1} = Reshape(swapped{i}, together)  """
        for i in range(3)
    )
    image = f"float[{batch},32,6,7]"
    text = f"({image} x) => ({image} y) {{ x0 = Conv(x, whole)  {units}  y = Conv(x3, whole) }}"
    constants = {"half": noise(16, 16, 1, 1) / 4, "whole": noise(32, 32, 1, 1) / 6}
    constants |= {"apart": np.array([0, 2, 16, 6, 7]), "together": np.array([0, 32, 6, 7])}
    found = compile_and_compare(tmp_path, text, {"x": noise(1, 32, 6, 7)}, **constants)
    assert found.count("Interleave") == interleaves
    # Into the region, out of it, and one for each shuffle that is too small for the kernel.
    assert found.count("Transpose") == 2 + 3 - interleaves


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_neck_of_a_detector_convolves_before_it_upsamples_and_joins(tmp_path, mode):
    text = f"""(float[N,32,8,12] x) => (float[N,48,8,12] y) {{
        fine = Conv(x, side)  coarse = Conv<strides=[2,2]>(x, down)  lit = Relu(coarse)
        large = Resize<mode="{mode}">(lit, , scales)  joined = Concat<axis=1>(large, fine)
        mixed = Conv(joined, mix, bias)  y = Relu(mixed) }}"""
    constants = {"side": noise(32, 32, 1, 1) / 6, "down": noise(64, 32, 2, 2) / 11, "mix": noise(48, 96, 1, 1) / 10}
    constants |= {"bias": noise(48), "scales": np.float32([1, 1, 2, 2])}
    found = compile_and_compare(tmp_path, text, {"x": noise(2, 32, 8, 12)}, **constants)
    assert not {"Concat", "Add", "Relu", "Elementwise"} & set(found)
    assert found.count("Transpose") == 2


def test_wide_groups_are_dense_convolutions(tmp_path):
    text = "(float[N,96,H,W] x) => (float[N,128,H,W] y) { y = Conv<group=2, pads=[1,1,1,1]>(x, filters, bias) }"
    weights = {"filters": noise(128, 48, 3, 3), "bias": noise(128)}
    found = compile_and_compare(tmp_path, text, {"x": noise(2, 96, 9, 12)}, **weights)
    assert found == ["Transpose", "Split", "Convolution", "Convolution", "Concat", "Transpose"]


def test_a_standardised_weight_is_a_constant(tmp_path):
    text = """(float[N,32,H,W] x) => (float[N,400,H,W] y) {
        mean = ReduceMean(raw, axes)  centred = Sub(raw, mean)  square = Mul(centred, centred)
        variance = ReduceMean(square, axes)  spread = Sqrt(variance)  filters = Div(centred, spread)
        y = Conv(x, filters) }"""
    constants = {"raw": noise(400, 32, 1, 1), "axes": np.array([1, 2, 3])}
    found = compile_and_compare(tmp_path, text, {"x": noise(2, 32, 3, 4)}, **constants)
    assert found == ["Transpose", "Convolution", "Transpose"]


def test_a_gelu_that_follows_no_product_is_one_step(tmp_path):
    text = """(float[N,512] x) => (float[N,512] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half) }"""
    assert compile_and_compare(tmp_path, text, {"x": noise(9, 512) * 3}) == ["Elementwise"]
    (node,) = onnx.load(tmp_path / "result.onnx").graph.node
    assert [len(entry.ints) for entry in node.attribute if entry.name == "program"] == [3]


def test_a_vocoder_stays_channels_last(tmp_path):
    text = """(float[1,32,T] x) => (float[1,32,?] y) {
        long = ConvTranspose<strides=[4], pads=[2,2]>(x, spread)  normed = InstanceNormalization(long, gain, gain)
        lit = LeakyRelu<alpha=0.1>(normed)  first = Conv<pads=[3,3]>(lit, plain)
        norm = ReduceL2(direction, axes)  unit = Div(direction, norm)
        again = LeakyRelu<alpha=0.1>(first)  second = Conv<dilations=[3], pads=[9,9]>(again, unit)
        y = Add(second, first) }"""
    weights = {"spread": noise(32, 32, 8), "gain": noise(32), "plain": noise(32, 32, 7) / 15}
    weights |= {"direction": noise(32, 32, 7, seed=1), "axes": np.array([1, 2])}
    found = compile_and_compare(tmp_path, text, {"x": noise(1, 32, 300)}, **weights)
    assert found == ["Transpose", "Convolution", "PixelShuffle", "GroupNorm", "Convolution", "Convolution", "Transpose"]


@pytest.mark.parametrize(
    ("attributes", "expected"), [("", "Lstm"), (', activations=["Sigmoid", "Relu", "Tanh"]', "LSTM")]
)
def test_only_an_lstm_with_the_usual_activations_takes_the_kernel(tmp_path, attributes, expected):
    text = f"(float[T,2,6] x) => (float[T,1,2,4] y) {{ y = LSTM<hidden_size=4{attributes}>(x, w, r) }}"
    found = compile_and_compare(tmp_path, text, {"x": noise(7, 2, 6)}, w=noise(1, 16, 6), r=noise(1, 16, 4))
    assert found == [expected]


@pytest.mark.parametrize(
    ("nodes", "least", "most", "words"),
    [
        ("y = MatMul(x, w)", 0, 0, "about 0% of the work"),
        ("m = MatMul(x, w)  y = CumSum(m, axis)", 0.01, 0.5, "% of the work"),
        ("y = CumSum(x, axis)", 1, 1, "all of the work, so nothing was gained"),
    ],
)
def test_compile_says_what_is_left_to_the_runtime(tmp_path, nodes, least, most, words):
    model = make_model(f"(float[N,T,256] x) => (float[N,T,256] y) {{ {nodes} }}", w=noise(256, 256), axis=np.array(1))
    onnx.save(model, tmp_path / "source.onnx")
    command = ("compile", tmp_path / "source.onnx", "-o", tmp_path / "result.onnx")
    assert least <= cleave_json(*command)["runtime_share"] <= most
    assert words in cleave(*command).stdout
    assert "left to ONNX Runtime" not in cleave(*command, "--target", "onnx").stdout
