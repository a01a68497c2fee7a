"""Models that ONNX Runtime's quantiser has written run on our 8-bit kernels, with their own integers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ir_support import load_ir
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from support import assert_close, cleave, cleave_json, kernels_path, make_model, noise, operators, run_model, save
from test_low_precision import Samples

IMAGES = {"x": noise(2, 3, 12, 12)}
TOKENS = {"x": noise(2, 9, 64)}


def residual_network():
    text = """(float[N,3,12,12] x) => (float[N,10] y) {
        a = Conv<pads=[1,1,1,1]>(x, first, b)  ra = Relu(a)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(ra)
        c = Conv<pads=[1,1,1,1]>(p, second, b)  rc = Relu(c)  d = Conv(rc, third)  s = Add(d, p)  rs = Relu(s)
        e = Conv<pads=[1,1,1,1], group=24>(rs, depthwise)  g = GlobalAveragePool(e)  f = Flatten(g)
        y = Gemm<transB=1>(f, head, head_bias) }"""
    shapes = {"first": (24, 3, 3, 3), "second": (24, 24, 3, 3), "third": (24, 24, 1, 1), "depthwise": (24, 1, 3, 3)}
    shapes |= {"b": (24,), "head": (10, 24), "head_bias": (10,)}
    return make_model(text, **{name: noise(*shape) / 4 for name, shape in shapes.items()})


def transformer():
    text = """(float[B,T,64] x) => (float[B,T,64] y) <int64[4] heads = {0, 0, 4, 16}, int64[3] merged = {0, 0, 64}> {
        q = MatMul(x, wq)  qb = Add(q, bias)  q4 = Reshape(qb, heads)  qt = Transpose<perm=[0,2,1,3]>(q4)
        k = MatMul(x, wk)  k4 = Reshape(k, heads)  kt = Transpose<perm=[0,2,3,1]>(k4)
        v = MatMul(x, wv)  v4 = Reshape(v, heads)  vt = Transpose<perm=[0,2,1,3]>(v4)
        scores = MatMul(qt, kt)  shares = Softmax(scores)  mixed = MatMul(shares, vt)
        back = Transpose<perm=[0,2,1,3]>(mixed)  m = Reshape(back, merged)
        up = MatMul(m, wu)  gate = MatMul(m, wg)  open = Sigmoid(gate)  both = Mul(up, open)
        down = MatMul(both, wd)  y = Add(down, x) }"""
    names = ("wq", "wk", "wv", "wu", "wg", "wd")
    return make_model(text, bias=noise(64), **{name: noise(64, 64, seed=i) / 12 for i, name in enumerate(names)})


def compiled(folder, feed, *options):
    """The source is `quantised.onnx`. A few bytes may move by one, which is far below their own error."""
    source, result = folder / "quantised.onnx", folder / "result.onnx"
    report = cleave_json("compile", source, "-o", result, *options)
    (expected,), (floats,) = run_model(source, feed), run_model(folder / "float.onnx", feed)
    for kernels in (True, False):
        (actual,) = run_model(result, feed, optimise=kernels, kernels=kernels)
        assert np.linalg.norm(actual - expected) < np.linalg.norm(floats - expected) / 3
    return report["fused"], operators(result)


def quantise_static(folder, model, feed, **options):
    # With 7 bits the reference does not saturate on a CPU without VNNI.
    source = save(model, folder / "float.onnx")
    quantization.quantize_static(source, folder / "quantised.onnx", Samples(feed), reduce_range=True, **options)


def quantise_dynamic(folder, model, **options):
    source = save(model, folder / "float.onnx")
    quantization.quantize_dynamic(source, folder / "quantised.onnx", **{"reduce_range": True} | options)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
def test_qdq_keeps_its_tensors_in_bytes(tmp_path, activations, per_channel):
    quantise_static(tmp_path, residual_network(), IMAGES, activation_type=activations, per_channel=per_channel)
    fused, names = compiled(tmp_path, IMAGES)
    assert fused == {"ByteProduct": 4, "ByteMaxPool": 1}
    assert "Add" not in names
    assert names.count("Conv") == 1


def test_symmetric_activations_keep_their_relus(tmp_path):
    quantise_static(tmp_path, residual_network(), IMAGES, extra_options={"ActivationSymmetric": True})
    assert compiled(tmp_path, IMAGES)[0] == {"ByteProduct": 4, "ByteMaxPool": 1}


def test_qoperator_keeps_its_tensors_in_bytes(tmp_path):
    options = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True}
    quantise_static(tmp_path, residual_network(), IMAGES, **options)
    fused, names = compiled(tmp_path, IMAGES)
    assert fused == {"ByteProduct": 4, "ByteMaxPool": 1}
    assert not {"Add", "QLinearAdd", "QGemm"} & set(names)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(kernels_path())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(tmp_path / "result.onnx", options)
    loaded = [node.op_type for node in onnx.load(tmp_path / "loaded.onnx", load_external_data=False).graph.node]
    assert {"QLinearConv", "QLinearGlobalAveragePool"} < set(loaded)


def test_qoperator_reaches_openvino_and_the_htp(tmp_path):
    options = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True}
    quantise_static(tmp_path, residual_network(), IMAGES, **options)
    source = tmp_path / "quantised.onnx"
    (expected,), (floats,) = run_model(source, IMAGES), run_model(tmp_path / "float.onnx", IMAGES)
    cleave("compile", source, "-o", tmp_path / "ir.xml")
    assert np.linalg.norm(load_ir(tmp_path / "ir.xml")(IMAGES)["y"] - expected) < np.linalg.norm(floats - expected)
    report = cleave_json("split", source, "-o", tmp_path / "split.json", "--dim", "N=2", "--min-db", "30")
    assert [segment["device"] for segment in report["segments"]] == ["htp"]


def test_qoperator_reaches_the_kernels_behind_the_runtimes_own_operators(tmp_path):
    text = """(float[N,3,12,12] x) => (float[N,8,6,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, first)  s = Sigmoid(a)  m = Mul(a, s)  l = LeakyRelu<alpha=0.2>(a)
        c = Concat<axis=1>(m, l)  p = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(c)
        y = Conv(p, last) }"""
    model = make_model(text, first=noise(16, 3, 3, 3) / 4, last=noise(8, 32, 1, 1) / 4)
    quantise_static(tmp_path, model, IMAGES, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    theirs = {"QLinearSigmoid", "QLinearMul", "QLinearLeakyRelu", "QLinearConcat", "QLinearAveragePool"}
    assert theirs < set(operators(tmp_path / "quantised.onnx"))
    fused, names = compiled(tmp_path, IMAGES)
    assert fused["ByteProduct"] == 2
    assert not theirs & set(names)


@pytest.mark.parametrize(("attributes", "result"), [("", ""), ("<transB=1, alpha=0.5>", ", step, zero")])
def test_qgemm_keeps_its_meaning(tmp_path, attributes, result):
    ending = "y = DequantizeLinear(g, step, zero)" if result else "y = Identity(g)"
    text = f"""(float[N,40] x) => (float[N,40] y)
        <float scale = {{0.03125}}, float step = {{0.25}}, uint8 zero = {{120}}> {{
        q = QuantizeLinear(x, scale, zero)
        g = com.microsoft.QGemm{attributes}(q, scale, zero, w, scales, zeros, bias{result})  {ending} }}"""
    random = np.random.default_rng(0)
    constants = {
        "w": random.integers(-64, 64, (40, 40), np.int8),
        "scales": (2.0 ** random.integers(-7, -4, 40)).astype(np.float32),
        "zeros": np.zeros(40, np.int8),
        "bias": random.integers(-3000, 3000, (1, 40), np.int32),
    }
    source = save(make_model(text, imports=', "com.microsoft": 1', **constants), tmp_path / "source.onnx")
    report = cleave_json("compile", source, "-o", tmp_path / "result.onnx")
    assert report["fused"] == {"ByteProduct" if result else "LinearInt8": 1}
    feed = {"x": noise(5, 40)}
    assert_close(run_model(tmp_path / "result.onnx", feed, kernels=True), run_model(source, feed))


def test_qdq_with_float_results_gets_the_fusions(tmp_path):
    extra = {"OpTypesToExcludeOutputQuantization": ["MatMul"], "MatMulConstBOnly": True}
    quantise_static(tmp_path, transformer(), TOKENS, op_types_to_quantize=["MatMul"], extra_options=extra)
    assert compiled(tmp_path, TOKENS)[0]["LinearInt8"] >= 3


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_quantisation_gets_the_fusions(tmp_path, weights, per_channel):
    quantise_dynamic(tmp_path, transformer(), weight_type=weights, per_channel=per_channel)
    assert compiled(tmp_path, TOKENS)[1] == ["LinearInt8", "Attention", "LinearInt8", "LinearInt8"]


def test_dynamic_convolutions(tmp_path):
    quantise_dynamic(tmp_path, residual_network(), weight_type=QuantType.QUInt8)
    fused, names = compiled(tmp_path, IMAGES)
    assert fused["ConvolutionInt8"] == 3
    assert names.count("ConvInteger") == 1


def test_weights_that_need_nine_bits_stay_with_the_runtime(tmp_path):
    model = make_model("(float[B,T,64] x) => (float[B,T,32] y) { y = MatMul(x, w) }", w=noise(64, 32) + 2)
    quantise_dynamic(tmp_path, model, weight_type=QuantType.QUInt8, reduce_range=False)
    result = cleave("compile", tmp_path / "quantised.onnx", "--explain", "raise-dynamic-product", "--quiet")
    assert "not symmetric" in result.stdout
    assert "MatMulInteger" in operators(tmp_path / "quantised.cleave.onnx")


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_a_raised_product_can_be_spelled_out_again(tmp_path, form):
    if form == "static":
        quantise_static(tmp_path, residual_network(), IMAGES, per_channel=True)
    else:
        quantise_dynamic(tmp_path, residual_network(), weight_type=QuantType.QUInt8)
    fused, _ = compiled(tmp_path, IMAGES, "--disable", "lower-byte-product,lower-quantised-product")
    assert not {"ByteProduct", "LinearInt8", "ConvolutionInt8"} & fused.keys()


def blocked_model(k=160, block=32, zero_points=False, extra="", bits=4):
    """A gated layer of two MatMulNBits with 40 outputs."""
    blocks = -(-k // block)
    random = np.random.default_rng(0)
    constants = {"bias": noise(40)}
    for name in ("up", "gate"):
        constants[name] = random.integers(0, 256, (40, blocks, block * bits // 8), np.uint8)
        constants[f"{name}_scales"] = random.normal(0, 0.02, 40 * blocks).astype(np.float32)
    if zero_points:
        constants["zeros"] = random.integers(0, 256, (40, -(-blocks * bits // 8)), np.uint8)
    call = f"com.microsoft.MatMulNBits<K={k}, N=40, bits={bits}, block_size={block}{extra}>"
    text = f"""(float[B,T,{k}] x) => (float[B,T,40] y) {{
        u = {call}(x, up, up_scales, {"zeros" if zero_points else ""}, , bias)
        g = {call}(x, gate, gate_scales)  open = Sigmoid(g)  y = Mul(u, open) }}"""
    return make_model(text, imports=', "com.microsoft": 1', **constants)


@pytest.mark.parametrize(("bits", "operator"), [(4, "LinearBlocked"), (8, "LinearBlockedBytes")])
@pytest.mark.parametrize(("block", "zero_points"), [(32, False), (32, True), (128, True)])
def test_matmulnbits_keeps_its_values(tmp_path, block, zero_points, bits, operator):
    settings = {"block": block, "zero_points": zero_points, "bits": bits}
    exact = save(blocked_model(**settings), tmp_path / "exact.onnx")
    source = save(blocked_model(**settings, extra=", accuracy_level=4"), tmp_path / "a.onnx")
    report = cleave_json("compile", source, "-o", tmp_path / "result.onnx", "--strict")
    assert report["after"]["operators"] == {operator: 1}
    for feed in ({"x": noise(1, 1, 160)}, {"x": noise(2, 9, 160)}):
        for kernels in (True, False):
            assert_close(run_model(tmp_path / "result.onnx", feed, kernels=kernels), run_model(exact, feed))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("block", "zero_points"), [(32, False), (32, True), (128, True)])
def test_matmulnbits_stays_compressed_in_openvino(tmp_path, block, zero_points, bits):
    source = save(
        blocked_model(block=block, zero_points=zero_points, bits=bits, extra=", accuracy_level=4"),
        tmp_path / "source.onnx",
    )
    cleave("compile", source, "-o", tmp_path / "ir.xml", "--strict")
    assert (tmp_path / "ir.bin").stat().st_size < 1.2 * source.stat().st_size


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"bits": 2}, "4 or 8 bits"), ({"block": 16}, "multiples of 32"), ({"k": 48}, "multiples of 32")],
)
def test_other_forms_of_matmulnbits_stay_with_the_runtime(tmp_path, settings, reason):
    source = save(blocked_model(extra=", accuracy_level=4", **settings), tmp_path / "source.onnx")
    report = cleave_json("compile", source, "--explain", "lower-blocked-product", "--strict")
    assert reason in report["explanations"][0]["reason"]
    assert report["after"]["operators"]["MatMulNBits"] == 2


def test_openvino_names_the_form_of_matmulnbits_that_it_lacks(tmp_path):
    source = save(blocked_model(bits=2), tmp_path / "source.onnx")
    assert "4 or 8 bits" in cleave("compile", source, "-o", tmp_path / "ir.xml", status=1).stderr


def weight_only_model(dtype, scales_shape, attributes, k=96, product="MatMul(x, w)"):
    bits = 4 if "4" in dtype else 8
    least = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    random = np.random.default_rng(0)
    text = f"""(float[N,{k}] x) => (float[N,{k}] y) {{
        w = DequantizeLinear<{attributes}>(codes, scales, zeros)  p = {product}  y = Relu(p) }}"""
    model = make_model(text, opset=21, scales=np.abs(noise(*scales_shape)) / 50, bias=noise(k))
    for name, shape in (("codes", (k, k)), ("zeros", scales_shape)):
        numbers = random.integers(least, least + 2**bits, shape).ravel().tolist()
        model.graph.initializer.append(
            onnx.helper.make_tensor(name, getattr(onnx.TensorProto, dtype.upper()), shape, numbers)
        )
    return model


@pytest.mark.parametrize(
    ("model", "operator"),
    [
        (("int8", (96,), "axis=1"), "LinearBlockedBytes"),
        (("uint8", (96,), "axis=0", 96, "Gemm<transB=1>(x, w, bias)"), "LinearBlockedBytes"),
        (("int4", (3, 96), "axis=0, block_size=32"), "LinearBlocked"),
        (("uint4", (2, 96), "axis=0, block_size=64"), "LinearBlocked"),
    ],
)
def test_weights_that_alone_are_quantised_keep_their_values(tmp_path, model, operator):
    source = save(weight_only_model(*model), tmp_path / "source.onnx")
    report = cleave_json("compile", source, "-o", tmp_path / "result.onnx", "--strict")
    assert report["after"]["operators"] == {operator: 1}
    for feed in ({"x": noise(1, 96)}, {"x": noise(9, 96)}):
        assert_close(run_model(tmp_path / "result.onnx", feed, kernels=True), run_model(source, feed, optimise=False))


def test_such_weights_stay_as_they_are_where_the_kernels_cannot_take_them(tmp_path):
    source = save(weight_only_model("int8", (40,), "axis=1", k=40), tmp_path / "source.onnx")
    report = cleave_json("compile", source, "--explain", "use-matmul-nbits", "--strict")
    assert "multiples of 32" in report["explanations"][0]["reason"]
    assert "MatMulNBits" not in report["after"]["operators"]
