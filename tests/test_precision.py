"""--precision fast and fp16, from the command line."""

import re

import numpy as np
import onnx
import pytest
from support import DECODER, assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

FP16 = ("--target", "onnx", "--precision", "fp16")


def compile_model(model, folder, *options):
    source, result = save(model, folder / "source.onnx"), folder / "result.onnx"
    report = cleave_json("compile", source, "-o", result, *options)
    verdict = report["verification"]
    assert {each["status"] for each in verdict["input_sets"]} == {"verified"}
    assert verdict["status"] == ("verified" if "--data" in options else "inconclusive")
    return report, source, result


def reasons(report):
    return {re.search('"(.*)"', kept["node"])[1]: kept["reason"] for kept in report["kept_fp32"] if '"' in kept["node"]}


def weight_types(path):
    return {
        onnx.helper.tensor_dtype_to_np_dtype(w.data_type).name for w in onnx.load(path).graph.initializer if w.dims[1:]
    }


def weights(rows, columns, seed=0):
    return noise(rows, columns, seed=seed) / np.float32(np.sqrt(rows))


def test_fast_halves_the_file_and_runs_with_and_without_the_kernels(tmp_path):
    plain = cleave_json("compile", DECODER, "-o", tmp_path / "plain.onnx", "--no-verify")
    fast = cleave_json("compile", DECODER, "-o", tmp_path / "fast.onnx", "--precision", "fast")
    assert fast["fused"]["ConvolutionInt16"] > 0
    assert fast["after"]["file_bytes"] < 0.6 * plain["after"]["file_bytes"]
    assert 1e-5 < fast["verification"]["outputs"][0]["relative_l2"] < 1e-2
    assert cleave_json("compare", DECODER, tmp_path / "fast.onnx")["status"] == "verified"
    assert cleave_json("compare", DECODER, tmp_path / "fast.onnx", "--no-kernels")["status"] == "verified"


def test_fast_declines_weights_that_are_not_finite(tmp_path):
    w = weights(64, 64)
    w[3, 3] = np.inf
    source = save(make_model("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=w), tmp_path / "m.onnx")
    report = cleave_json("compile", source, "--precision", "fast", "--explain", "narrow-product")
    assert report["fused"] == {"Linear": 1}
    assert report["explanations"][0]["reason"] == "a weight is infinite or NaN"


def test_fast_names_the_layers_to_blame_and_their_flag_mends_it(tmp_path):
    # A huge channel that the weights ignore takes all the digits of its row.
    deaf = [weights(64, 64, seed) for seed in (1, 2)]
    for w in deaf:
        w[0] = 0
    offset = np.zeros(64, np.float32)
    offset[0] = 1e5
    text = """(float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, w)  b = Tanh(a)  c = Add(b, offset)  first = MatMul(c, u)  d = Tanh(first)
        e = MatMul(d, w)  f = Tanh(e)  g = Add(f, offset)  y = MatMul(g, v) }"""
    model = make_model(text, w=weights(64, 64), u=deaf[0], v=deaf[1], offset=offset)
    for node in model.graph.node:
        node.name = "/net." + node.output[0]
    source = save(model, tmp_path / "m.onnx")
    # Otherwise the offset would vanish into the next layer's bias.
    options = ("compile", source, "--precision", "fast", "--keep", r"\.[cg]$", "-o", tmp_path / "out.onnx")
    message = cleave(*options, status=3).stderr
    assert not (tmp_path / "out.onnx").exists()
    pattern = re.search("--keep-fp32 '(.*)'", message)[1]
    assert sum(bool(re.search(pattern, node.name)) for node in model.graph.node) == 2
    assert cleave_json(*options, "--keep-fp32", pattern)["fused"] == {"Linear": 2, "LinearInt16": 2}


@pytest.mark.parametrize("kept", range(3))
@pytest.mark.parametrize("labels", [("[c{}]", "[r{}]"), ("[c{}]", ""), ("", "[r{}]"), ("", "")])
def test_exactly_the_named_convolution_is_exempted(tmp_path, labels, kept):
    """Its activation joins it, with a name or without, and the Transposes between the layers cancel."""
    first, second = labels
    layers = [
        f"{first.format(i)} p{i} = Conv(x{i}, w{i})  s{i} = Add(p{i}, x{i})  {second.format(i)} x{i + 1} = Relu(s{i})"
        for i in range(3)
    ]
    filters = {f"w{i}": weights(64, 64, i).reshape(64, 64, 1, 1) for i in range(3)}
    model = make_model(f"(float[N,64,8,8] x0) => (float[N,64,8,8] x3) {{ {' '.join(layers)} }}", **filters)
    pattern = f"^c{kept}$" if first else f"^p{kept}$"
    result = tmp_path / "out.onnx"
    cleave("compile", save(model, tmp_path / "m.onnx"), "--precision", "fast", "--keep-fp32", pattern, "-o", result)
    assert operators(result)[1:-1] == ["Convolution" if i == kept else "ConvolutionInt16" for i in range(3)]


def test_a_layer_without_a_name_is_exempted_by_that_of_its_result(tmp_path):
    text = "(float[N,64,8,8] x) => (float[N,64,8,8] y) { first = Conv(x, w)  a = Tanh(first)  y = Conv(a, v) }"
    filters = [weights(64, 64, seed).reshape(64, 64, 1, 1) for seed in (1, 2)]
    source = save(make_model(text, w=filters[0], v=filters[1]), tmp_path / "m.onnx")
    cleave("compile", source, "--precision", "fast", "--keep-fp32", "^y$", "-o", tmp_path / "out.onnx")
    assert operators(tmp_path / "out.onnx") == ["Transpose", "ConvolutionInt16", "Convolution", "Transpose"]


@pytest.mark.parametrize(
    "options",
    [("--precision", "fp16"), ("--precision", "fast", "--target", "onnx"), ("--keep-fp32", "x")],
)
def test_a_precision_that_does_not_suit_is_wrong_usage(tmp_path, options):
    assert "--precision" in cleave("compile", DECODER, "-o", tmp_path / "out.onnx", *options, status=2).stderr


def test_fp16_has_casts_only_at_the_edges_and_verifying_changes_nothing(tmp_path):
    text = "(float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, v)  y = Add(c, x) }"
    report, source, result = compile_model(make_model(text, w=weights(64, 64), v=weights(64, 64, 1)), tmp_path, *FP16)
    assert operators(result).count("Cast") == 2
    assert weight_types(result) == {"float16"}
    assert "--data" in report["verification"]["reason"]
    feed = {"x": noise(3, 64)}
    assert_close(run_model(result, feed), run_model(source, feed), 3e-3)
    assert "--data" in cleave("compile", source, "-o", tmp_path / "again.onnx", *FP16, "--no-verify").stderr
    assert (tmp_path / "again.onnx").read_bytes() == result.read_bytes()

    cleave("compile", source, "-o", result, *FP16, "--fp16-io")
    assert "Cast" not in operators(result)
    assert run_model(result, {"x": feed["x"].astype(np.float16)})[0].dtype == np.float16


def test_fp16_keeps_a_sinusoids_argument(tmp_path):
    text = """(float[N,1] t) => (float[N,64] y) {
        angle = Mul(t, frequencies)  wave = Sin(angle)  y = MatMul(wave, w) }"""
    frequencies = np.exp(-np.arange(64, dtype=np.float32) / 7)
    report, source, result = compile_model(
        make_model(text, frequencies=frequencies, w=weights(64, 64)), tmp_path, *FP16
    )
    assert reasons(report) == dict.fromkeys(["angle", "wave"], "it leads to a sinusoid")
    feed = {"t": np.float32([[901.3]])}
    assert_close(run_model(result, feed), run_model(source, feed), 3e-3)


def test_fp16_keeps_a_sum_of_squares_with_its_epsilon(tmp_path):
    text = """(float[N,64] x) => (float[N,64] y) <float epsilon = {1e-12}, int64[1] last = {1}> {
        a = MatMul(x, w)  square = Mul(a, a)  total = ReduceSum(square, last)  safe = Add(total, epsilon)
        root = Sqrt(safe)  unit = Div(a, root)  y = MatMul(unit, w) }"""
    report, _, result = compile_model(make_model(text, w=weights(64, 64)), tmp_path, *FP16)
    assert {"safe", "root", "unit"} <= reasons(report).keys()
    np.savez(tmp_path / "hard.npz", x=np.stack([np.zeros(64, np.float32), 500 * noise(64)]))
    assert (
        cleave_json("compare", tmp_path / "source.onnx", result, "--data", tmp_path / "hard.npz")["status"]
        == "verified"
    )


def test_fp16_keeps_sizes_and_resize_scales(tmp_path):
    text = """(float[1,4,H,8] x) => (float[1,4,?,?] y) <float[4] scales = {1, 1, 1.3, 1.3}, int64 two = {2}> {
        a = Conv(x, w)  shape = Shape(x)  height = Gather(shape, two)  real = Cast<to=1>(height)  root = Sqrt(real)
        b = Div(a, root)  c = Resize(b, , scales)  y = Conv(c, w) }"""
    report, source, result = compile_model(make_model(text, w=noise(4, 4, 1, 1)), tmp_path, *FP16)
    assert reasons(report)["root"] == "it computes with sizes"
    feed = {"x": noise(1, 4, 70_000, 8)}
    assert_close(run_model(result, feed), run_model(source, feed), 3e-3)


def overflowing_model():
    text = """(float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, w)  b = Relu(a)  large = MatMul(b, up)
        tame = LayerNormalization(large, gain)  y = MatMul(tame, w) }"""
    return make_model(text, w=weights(64, 64), up=1000 * weights(64, 64, 1), gain=np.ones(64, np.float32))


def test_fp16_keeps_what_overflows_on_the_given_data(tmp_path):
    np.savez(tmp_path / "loud.npz", x=200 * noise(4, 64))
    report, _, result = compile_model(overflowing_model(), tmp_path, *FP16, "--data", tmp_path / "loud.npz")
    assert reasons(report) == dict.fromkeys(["large", "tame"], "it would overflow")
    assert weight_types(result) == {"float16", "float32"}
    assert report["warnings"] == []


def test_fp16_is_checked_with_rounding_after_each_operator(tmp_path):
    _, source, result = compile_model(overflowing_model(), tmp_path, *FP16)
    np.savez(tmp_path / "loud.npz", x=200 * noise(4, 64))
    verdict = cleave_json("compare", source, result, "--data", tmp_path / "loud.npz", status=3)
    assert verdict["outputs"][0]["fault"]


def test_fp16_keeps_what_vanishes_but_not_for_a_tiny_bias(tmp_path):
    text = """(float[N,64] x) => (float[N,64] y) {
        a = Gemm(x, w, tiny)  b = Relu(a)  faint = MatMul(b, down)  c = Relu(faint)  y = MatMul(c, up) }"""
    scale = np.float32(1e-6)
    model = make_model(
        text, w=weights(64, 64), tiny=noise(64) * scale, down=weights(64, 64) * scale, up=weights(64, 64)
    )
    report, _, _ = compile_model(model, tmp_path, *FP16)
    assert reasons(report)["faint"] == "it would vanish"
    assert "a" not in reasons(report)


def test_fp16_clamps_a_mask_so_that_a_hidden_row_stays_finite(tmp_path):
    text = """(float[N,64] x, bool[N,64] keep) => (float[N,64] y) <float zero = {0}, float lowest = {-3.4e38}> {
        scores = MatMul(x, w)  mask = Where(keep, zero, lowest)  masked = Add(scores, mask)
        shares = Softmax(masked)  y = MatMul(shares, w) }"""
    report, source, result = compile_model(make_model(text, w=weights(64, 64)), tmp_path, *FP16)
    assert report["kept_fp32"] == []
    np.savez(tmp_path / "in.npz", x=noise(2, 64), keep=np.stack([np.zeros(64, bool), noise(64) > 0]))
    assert cleave_json("compare", source, result, "--data", tmp_path / "in.npz")["status"] == "verified"


def test_fp16_measures_inside_loops_and_branches(tmp_path):
    text = """(float[2,64] x) => (float[2,64] y) <int64 three = {3}, bool yes = {1}> {
        y = Loop(three, yes, x) <body = body (int64 i, bool go, float[2,64] state) => (bool again, float[2,64] next) {
            again = Identity(go)  product = MatMul(state, w)  next = Tanh(product) }> }"""
    _, _, result = compile_model(make_model(text, w=weights(64, 64)), tmp_path, *FP16)
    assert weight_types(result) == {"float16"}
