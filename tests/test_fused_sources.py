"""Sources that already hold fused operators: ONNX Runtime's own, and the standard Attention."""

import math

import numpy as np
import onnx
import pytest
from support import assert_close, cleave_json, make_model, noise, operators, run_model, save

SHAPES = {"x": (2, 5, 8), "skip": (2, 5, 8), "memory": (2, 7, 8), "past": (2, 2, 3, 4), "extra": (1, 2, 5, 5)}
FEED = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())} | {
    "holes": np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0]], np.int32),
    "lengths": np.array([3, 5], np.int32),
    "hidden": np.array([[1, 0, 1, 0, 0]] * 4 + [[0] * 5], bool),
    "lowest": np.array([[0, -1, np.finfo(np.float32).min, 0, 0]] * 4 + [[np.finfo(np.float32).min] * 5], np.float32),
}
CONSTANTS = {"gain": noise(8), "bias": noise(8, seed=1), "w": noise(8, 24) / 3, "wide": noise(24)}


def compile_text(tmp_path, nodes, outputs, target, opset=17, feed=FEED, constants=CONSTANTS):
    model = make_model(f"() => () {{ {nodes} }}", opset, ', "com.microsoft": 1', **constants)
    model.ir_version = 11
    for name, array in feed.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs)
    result = tmp_path / "result.onnx"
    report = cleave_json("compile", save(model, tmp_path / "model.onnx"), "-o", result, "--target", target)
    assert {node.domain for node in onnx.load(result).graph.node} <= {"", "ai.cleave"}
    return result, report["verification"]


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize(
    ("outputs", "call"),
    [
        ("y", "BiasGelu(x, bias)"),
        ("y", "FastGelu(x, bias)"),
        ("y", "QuickGelu(x)"),
        ("y", "FusedMatMul<alpha=0.5, transB=1>(x, memory)"),
        ("y", "FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, skip)"),
        ('y, "", "", sum', "SkipLayerNormalization<epsilon=0.1>(x, skip, gain, bias, bias)"),
        ("y", "SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, gain)"),
        ("y", "Attention<num_heads=2>(x, w, wide, holes)"),
        ("y", 'Attention<num_heads=2, scale=0.2>(x, w, wide, lengths, "", extra)'),
        ("y", "Attention<num_heads=2, unidirectional=1, qkv_hidden_sizes=[6,6,12]>(x, w, wide)"),
        ("y", "MultiHeadAttention<num_heads=2>(x, memory, memory, wide)"),
        ("y", 'MultiHeadAttention<num_heads=2>(x, skip, skip, "", holes, extra)'),
        ("y, k, v", 'MultiHeadAttention<num_heads=2, unidirectional=1>(x, skip, x, "", "", "", past, past)'),
    ],
)
def test_against_the_runtimes_own_kernel(tmp_path, target, outputs, call):
    names = [name for name in outputs.split(", ") if name != '""']
    result, verification = compile_text(tmp_path, f"{outputs} = com.microsoft.{call}", names, target)
    assert (verification["status"], verification["reason"]) == ("verified", "")
    # A row that -10000 hides wholly keeps only three digits of its scores, in the source too.
    tolerance = 1e-3 if "holes" in call else 1e-5
    assert_close(run_model(result, FEED, kernels=True), run_model(tmp_path / "model.onnx", FEED), tolerance)


def silu_of_group_norm(x, gain, bias, groups):
    grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    unit = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    y = unit.reshape(x.shape) * gain + bias
    return y / (1 + np.exp(-y))


def attention(q, k, v):
    """Of [batch, tokens, heads, size]."""
    weights = np.exp(np.einsum("bshd,blhd->bhsl", q, k) / q.shape[-1] ** 0.5)
    return np.einsum("bhsl,blhd->bshd", weights / weights.sum(-1, keepdims=True), v).reshape(*q.shape[:2], -1)


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_operators_that_only_cuda_runs(tmp_path, target):
    nodes = """
        conv = com.microsoft.NhwcConv(image, filters, bias)
        normed = com.microsoft.GroupNorm<groups=2, activation=1>(image, gain, bias)
        skipped, sum = com.microsoft.SkipGroupNorm<groups=4, activation=1>(image, gain, bias, time, gain)
        gated = com.microsoft.BiasSplitGelu(x, bias)
        added = com.microsoft.BiasAdd(x, bias, x)
        own = com.microsoft.MultiHeadAttention<num_heads=2>(qkv)
        cross = com.microsoft.MultiHeadAttention<num_heads=2>(x, kv)"""
    feed = {"image": noise(2, 3, 4, 8), "time": noise(2, 8), "x": FEED["x"]}
    feed |= {"qkv": noise(2, 5, 2, 3, 4), "kv": noise(2, 7, 2, 2, 4)}
    image, time, x, qkv, kv = feed.values()
    gain, bias, filters = CONSTANTS["gain"], CONSTANTS["bias"], noise(8, 3, 1, 8)
    total = image + time[:, None, None] + gain
    value, gate = np.split(x + bias, 2, -1)
    expected = {
        "conv": (np.einsum("bhwc,mhc->bwm", image, filters[:, :, 0]) + bias)[:, None],
        "normed": silu_of_group_norm(image, gain, bias, 2),
        "skipped": silu_of_group_norm(total, gain, bias, 4),
        "sum": total,
        "gated": value * gate * (1 + np.vectorize(math.erf, "f")(gate / 2**0.5)) / 2,
        "added": x + bias + x,
        "own": attention(*np.moveaxis(qkv, 3, 0)),
        "cross": attention(x.reshape(2, 5, 2, 4), *np.moveaxis(kv, 3, 0)),
    }
    result, verification = compile_text(tmp_path, nodes, expected, target, 17, feed, CONSTANTS | {"filters": filters})
    assert "unchecked" in verification["reason"]
    assert_close(run_model(result, feed, kernels=True), list(expected.values()))


@pytest.mark.parametrize(
    ("outputs", "call"),
    [
        ("y", "<q_num_heads=2, kv_num_heads=2>(x, memory, memory)"),
        ("y", "<q_num_heads=2, kv_num_heads=2, is_causal=1, scale=0.3>(x, memory, memory)"),
        ("y", "<q_num_heads=2, kv_num_heads=2>(x, skip, x, hidden)"),
        ("y", "<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, skip, x, lowest)"),
        ("y, k, v", '<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, skip, x, "", past, past)'),
        ("y", "(past, past, past)"),
    ],
)
def test_the_standard_attention_runs_on_our_kernel(tmp_path, outputs, call):
    result, _ = compile_text(tmp_path, f"{outputs} = Attention{call}", outputs.split(", "), "cpu", opset=23)
    (ours,) = [node for node in onnx.load(result).graph.node if node.op_type == "Attention"]
    assert ours.domain == "ai.cleave"
    for kernels in (False, True):
        assert_close(run_model(result, FEED, kernels=kernels), run_model(tmp_path / "model.onnx", FEED))


@pytest.mark.parametrize(
    "equation",
    ["bij,bjk->bik", "bij,bjk->kib", "bij,bjk->b", "bij,cjk->bick", "bij,bjk", "...ij,...jk->...ki", "bij,bjk,bkl->li"],
)
def test_einsum_becomes_matrix_products(tmp_path, equation):
    count = equation.count(",") + 1
    sizes = ["B,I,4", "B,4,K", "B,K,3"][:count]
    feed = dict(zip("pqr"[:count], [noise(2, 5, 4), noise(2, 4, 6), noise(2, 6, 3)], strict=False))
    expected = np.einsum(equation, *feed.values())
    inputs = ", ".join(f"float[{size}] {name}" for size, name in zip(sizes, feed, strict=True))
    output = f"float[{','.join('?' * expected.ndim)}] y"
    text = f'({inputs}) => ({output}) {{ y = Einsum<equation="{equation}">({", ".join(feed)}) }}'
    cleave_json("compile", save(make_model(text), tmp_path / "model.onnx"), "-o", tmp_path / "result.onnx")
    assert "Einsum" not in operators(tmp_path / "result.onnx")
    assert_close(run_model(tmp_path / "result.onnx", feed), [expected])
