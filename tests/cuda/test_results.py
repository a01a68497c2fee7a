"""Whatever the provider runs as a source, it must run as a result, with no more copies between host and device."""

import decoders
import numpy as np
import onnx
import pytest
from gpu_models import (
    blocked_layer_with_bias,
    decoder_feed,
    dense_block,
    dequantised_layer,
    exported_decoder,
    padded_attention,
    resnet_block,
    scaled,
    transformer_block,
    with_branch_as_input,
)
from hardware import difference
from onnx import TensorProto
from support import HAS_A_GPU, cleave, make_model, noise, save

PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "fp16"])


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(numbers):
    return np.array(numbers, np.float32)


def compiled(model, folder, precision, *options):
    source, result = save(model, folder / "source.onnx"), folder / "cuda.onnx"
    cleave("compile", source, "-o", result, "--target", "cuda", "--precision", precision, "--no-verify", *options)
    return result


@pytest.fixture
def check(request, tmp_path):
    """Returns the result's run on each release. It may have `copies`, or else as many as its source.

    On a real GPU it checks the answers instead.
    """

    def check_model(model, precision="fp32", sizes=None, copies=0, gpus=None, **fused):
        result = compiled(model, tmp_path, precision)
        if HAS_A_GPU:
            assert not difference(tmp_path / "source.onnx", result, sizes)
            return []
        gpus = gpus or request.getfixturevalue("providers")
        runs = [provider.run(result, sizes) for provider in gpus]
        for provider, run in zip(gpus, runs, strict=True):
            assert run.error == "", provider.release
            allowed = provider.run(tmp_path / "source.onnx", sizes).copies if copies is None else copies
            assert run.copies <= allowed, (provider.release, run.on_cpu)
            assert {name: run.on_gpu[name] for name in fused} == fused, provider.release
        return runs

    return check_model


def projected_attention(heads, size, context="x", scale=None):
    width = heads * size
    text = f"""(float[B,T,8] x, float[B,S,8] c) => (float[B,T,{width}] y) {{
        q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul({context}, wk)  k1 = Reshape(k0, split)  k = Transpose<perm=[0,2,3,1]>(k1)
        v0 = MatMul({context}, wv)  v1 = Reshape(v0, split)  v = Transpose<perm=[0,2,1,3]>(v1)
        raw = MatMul(q, k)  scores = Mul(raw, scale)  weights = Softmax(scores)  o = MatMul(weights, v)
        t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, join) }}"""
    weights = {f"w{part}": scaled(8, width, seed=seed) for seed, part in enumerate("qkv")}
    shapes = {"split": ints(0, 0, heads, size), "join": ints(0, 0, width)}
    return make_model(text, scale=floats(scale or size**-0.5), **weights, **shapes)


@PRECISIONS
@pytest.mark.parametrize("context", ["x", "c"])
@pytest.mark.parametrize(("heads", "size"), [(8, 40), (1, 512), (32, 128), (40, 128), (5, 205), (16, 130), (1, 2048)])
def test_attention_of_any_width(check, heads, size, context, precision):
    check(projected_attention(heads, size, context), precision, MultiHeadAttention=1)


@pytest.mark.parametrize(("size", "context"), [(64, "c"), (20, "c"), (64, "x")])
def test_each_kernel_applies_the_scale_that_its_node_asks_for(check, old_gpus, tmp_path, size, context):
    runs = check(projected_attention(2, size, context, scale=0.5), "fp16", gpus=old_gpus, MultiHeadAttention=1)
    (node,) = (node for node in onnx.load(tmp_path / "cuda.onnx").graph.node if node.op_type == "MultiHeadAttention")
    for run in runs:
        assert run.scales == pytest.approx([onnx.helper.get_node_attr_value(node, "scale")], rel=2e-3)


def masked_attention(mask, queries="T", keys="S", value_size=8):
    text = f"""(float[B,2,{queries},8] q, float[B,2,8,{keys}] k, float[B,2,{keys},{value_size}] v, float[{mask}] mask)
        => (float[B,2,{queries},{value_size}] y) {{
        raw = MatMul(q, k)  scores = Mul(raw, scale)  masked = Add(scores, mask)
        weights = Softmax(masked)  y = MatMul(weights, v) }}"""
    return make_model(text, scale=floats(0.3))


@PRECISIONS
@pytest.mark.parametrize("mask", ["B,1,1,S", "T,S", "2,T,S", "B,2,T,S", "B,1,T,1", "S"])
def test_masks_of_any_shape_on_77_keys(check, mask, precision):
    check(masked_attention(mask), precision, {"B": 3, "T": 256, "S": 77}, MultiHeadAttention=1)


@PRECISIONS
@pytest.mark.parametrize(("queries", "keys", "padded"), [(256, 77, 3), (260, 77, 0), (256, 80, 0), ("T", "T", 0)])
def test_keys_are_padded_only_where_the_kernel_needs_it(check, providers, old_gpus, queries, keys, padded, precision):
    model = masked_attention(f"B,1,1,{keys}", queries, keys)
    check(model, precision, {"T": 77}, gpus=providers + old_gpus, MultiHeadAttention=1, Pad=padded)


def test_values_of_another_size(check):
    check(masked_attention("B,1,1,S", value_size=6), "fp16", {"T": 64, "S": 77}, MultiHeadAttention=1)


@pytest.mark.parametrize(
    ("attributes", "groups", "bias"),
    [
        (", pads=[1,1,1,1]", 1, ", b"),
        ("", 1, ""),
        (", pads=[0,0,1,1], strides=[2,2]", 1, ", b"),
        (', auto_pad="SAME_UPPER", strides=[2,2]', 1, ", b"),
        (", dilations=[2,2]", 4, ""),
    ],
)
def test_convolutions(check, attributes, groups, bias):
    text = f"(float[N,4,H,W] x) => (float[N,8,?,?] y) {{ y = Conv<group={groups}{attributes}>(x, k{bias}) }}"
    check(make_model(text, k=scaled(8, 4 // groups, 3, 3), b=noise(8)), sizes={"H": 9, "W": 8}, NhwcConv=1)


@pytest.mark.parametrize("padding", ["pads=[0,1,2,1]", 'auto_pad="SAME_UPPER", strides=[2,2]'])
def test_the_runtime_does_not_fold_uneven_padding_back_into_an_average(check, padding):
    text = f"""(float[1,2,6,6] x) => (float[1,2,?,?] y) {{
        y = AveragePool<kernel_shape=[3,3], count_include_pad=1, {padding}>(x) }}"""
    check(make_model(text), Pad=1, AveragePool=1)


@PRECISIONS
@pytest.mark.parametrize("before", ["Neg(x)", "Conv(x, k)"])
@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_the_runtime_does_not_fold_a_wide_pad_into_a_pool(check, pool, before, precision):
    text = f"""(float[1,8,6,6] x) => (float[1,8,?,?] y) {{
        a = {before}  b = Pad(a, pads)  y = {pool}<kernel_shape=[2,2]>(b) }}"""
    check(make_model(text, k=scaled(8, 8, 1, 1), pads=ints(0, 0, 1, 1, 0, 0, 1, 2)), precision, Pad=1)


@pytest.mark.parametrize(("outputs", "fused"), [(25, 0), (26, 1)])
def test_a_small_convolution_that_depends_on_sizes_may_go_to_the_cpu(check, outputs, fused):
    text = f"""(float[N,4,5,5] x) => (float[N,{outputs},5,5] y) {{
        size = Shape<end=1>(x)  count = Cast<to=1>(size)  share = Div(x, count)  y = Conv(share, k) }}"""
    check(make_model(text, k=scaled(outputs, 4, 1, 1)), copies=None, NhwcConv=fused)


@pytest.mark.parametrize("opset", [17, 18, 20, 21, 22, 23, 24, 25])
def test_no_opset_sends_common_operators_to_the_cpu(check, opset):
    text = """(float[1,4,8,8] x) => (float[1,12] y, float[1,12,?,?] z) {
        c = Conv<pads=[1,1,1,1]>(x, k)  h = HardSwish(c)  s = Sigmoid(h)  m = Mul(h, s)
        g = Reshape(m, grouped)  n = InstanceNormalization(g, one, zero)  b = Reshape(n, back)  e = Elu(b)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)  r = Resize<mode="linear">(p, , twice)
        d = Pad<mode="reflect">(r, pads)  a = AveragePool<kernel_shape=[3,3]>(d)  o = Softplus(a)
        z = ConvTranspose(o, t)  w = GlobalAveragePool(z)  f = Flatten(w)  y = Softmax(f) }"""
    constants = {"k": scaled(12, 4, 3, 3), "t": scaled(12, 12, 2, 2), "one": floats([1] * 4), "zero": floats([0] * 4)}
    shapes = {"grouped": ints(0, 4, -1), "back": ints(1, 12, 8, 8), "pads": ints(0, 0, 1, 1, 0, 0, 1, 1)}
    check(make_model(text, opset, twice=floats([1, 1, 2, 2]), **constants, **shapes))


@PRECISIONS
@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "body",
    [
        "p = Softplus(a)  t = Tanh(p)  m = Mul(a, t)",
        "p = Add(a, three)  c = Clip(p, zero, six)  t = Mul(a, c)  m = Div(t, six)",
        "n = ReduceL2<axes=[1]>(a)  m = Div(a, n)",
        "n = Softmax<axis=1>(a)  m = Log(n)",
        "s = Pow(a, two)  e = ReduceMean<axes=[-1]>(s)  f = Add(e, eps)  r = Sqrt(f)  d = Div(a, r)  m = Mul(d, gain)",
        "n = ReduceMax<axes=[1]>(a)  m = Sub(a, n)",
    ],
    ids=["mish", "hard-swish", "unit-vectors", "log-softmax", "rms-norm", "reduce-max"],
)
def test_what_is_fused_from_plain_operators_stays_on_the_gpu(check, body, opset, precision):
    text = f"(float[2,64] x) => (float[2,64] y) {{ a = MatMul(x, k)  {body}  y = MatMul(m, k) }}"
    numbers = {name: floats(number) for name, number in {"zero": 0, "two": 2, "three": 3, "six": 6}.items()}
    check(make_model(text, opset, k=scaled(64, 64), gain=noise(64), eps=floats(1e-5), **numbers), precision)


@PRECISIONS
@pytest.mark.parametrize(
    "body",
    [
        'm = Resize<mode="linear">(a, , twice)',
        'm = Resize<mode="cubic">(a, , twice)',
        'm = Resize<mode="nearest">(a, , twice)',
        'm = Pad<mode="reflect">(a, pads)',
        "d = DepthToSpace<blocksize=2>(a)  m = SpaceToDepth<blocksize=2>(d)",
        "m = LRN<size=3>(a)",
        "m = Celu(a)",
        "m = MaxPool<kernel_shape=[2,2]>(a)",
        "m = GridSample(a, grid)",
    ],
)
def test_operators_between_convolutions(check, body, precision):
    text = f"(float[1,8,6,6] x) => (float[1,8,?,?] y) {{ a = Conv(x, k)  {body}  y = Conv(m, k) }}"
    constants = {"twice": floats([1, 1, 2, 2]), "pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "grid": noise(1, 4, 4, 2)}
    check(make_model(text, 17, k=scaled(8, 8, 1, 1), **constants), precision, copies=None, NhwcConv=2)


@PRECISIONS
@pytest.mark.parametrize(("channels", "groups"), [(8, 2), (512, 1), (600, 2)])
def test_a_resnet_block(check, channels, groups, precision):
    check(resnet_block(channels, groups), precision, NhwcConv=4, SkipGroupNorm=2, GroupNorm=1)


@pytest.mark.parametrize("opset", [17, 20])
def test_the_gelu_of_a_scalar(check, opset):
    text = """(float x) => (float y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(c, half)  y = Mul(d, x) }"""
    check(make_model(text, opset), Gelu=1)


@PRECISIONS
def test_a_dense_block(check, precision):
    check(dense_block(), precision, NhwcConv=3, Transpose=4)


@PRECISIONS
def test_attention_that_zeroes_hidden_rows(check, precision):
    check(padded_attention(-np.inf), precision, copies=None, MultiHeadAttention=1)


@PRECISIONS
def test_a_transformer_block(check, precision):
    check(transformer_block(), precision, MultiHeadAttention=2, SkipLayerNormalization=1, BiasSplitGelu=1, BiasAdd=1)


@PRECISIONS
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(
    "model",
    [dequantised_layer(TensorProto.INT4, 32), dequantised_layer(TensorProto.UINT8, k=70), blocked_layer_with_bias()],
    ids=["4-bit", "8-bit", "bias"],
)
def test_weights_that_arrive_quantised(check, model, rows, precision):
    check(model, precision, {"M": rows}, MatMulNBits=1)


@pytest.mark.skipif(HAS_A_GPU, reason="made-up inputs do not suit it; see test_answers.py")
@pytest.mark.parametrize(("precision", "products"), [("fp16", 0), ("int4", 11)])
@pytest.mark.parametrize(("tokens", "past"), [(5, 0), (1, 5)])
def test_a_decoder_of_onnxruntime_genai(check, precision, products, tokens, past):
    sizes = {"tokens": tokens, "past": past, "total": tokens + past, "kv_cache_dim": decoders.HEAD_SIZE}
    check(decoders.decoder(), precision, sizes, GroupQueryAttention=2, MatMulNBits=products)


@pytest.mark.parametrize("options", [("fp16",), ("int4", "--fp16-io")], ids=" ".join)
def test_both_branches_of_an_exported_decoder(providers, old_gpus, tmp_path, options):
    """The mock computes no condition, so the test chooses. The sizes are those that the condition lets through."""
    result = with_branch_as_input(compiled(exported_decoder(), tmp_path, *options), tmp_path / "either.onnx")
    dtype = np.float16 if "--fp16-io" in options else np.float32
    for provider in providers + old_gpus:
        for batch, tokens, past, is_fused in [(2, 5, 0, True), (2, 1, 5, True), (1, 64, 13, True), (2, 3, 4, False)]:
            run = provider.run(result, branch=[is_fused], **decoder_feed(batch, tokens, past, dtype=dtype))
            assert run.error == "", provider.release
            assert (run.on_gpu["GroupQueryAttention"], run.on_gpu["RotaryEmbedding"]) == (is_fused, 2)
            assert run.on_gpu["MemcpyToHost"] == 1, run.on_cpu
        # Only the condition goes to the host, also when the model computes it.
        run = provider.run(tmp_path / "cuda.onnx", **decoder_feed(1, 1, 5, dtype=dtype))
        assert (run.error, run.on_gpu["MemcpyToHost"], run.on_cpu["If"]) == ("", 1, 0)
