"""Operators of com.microsoft and ai.onnx.ml pass through with their shapes known, and a result is no worse for them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, cleave, cleave_json, kernels_path, make_model, noise, operators, run_model, save

IMPORTS = ', "com.microsoft": 1, "ai.onnx.ml": 3'
INT4 = "com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>"
BYTES = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
CONSTANTS = {
    "packed": BYTES[:512].reshape(32, 1, 16),
    "steps": np.full(32, 0.02, np.float32),
    "step": np.array(0.02, np.float32),
    "bytes": BYTES[:256].reshape(32, 8),
    "nibbles": BYTES[:160].reshape(10, 16),
    "blocks": np.full((10, 1), 0.5, np.float32),
    "gain": noise(32),
    "bias": noise(32, seed=1),
    "table": noise(10, 32),
    "qkv": noise(32, 48) / 6,
    "wide": noise(48),
    "filters": noise(6, 3, 3, 3),
    "columns": np.array([0, 2]),
}
FEED = {
    "x": noise(2, 5, 32),
    "rows": noise(3, 32),
    "image": noise(2, 3, 9, 7),
    "ids": np.array([[1, 2, 3, 4, 5]] * 2, np.int32),
    "lengths": np.array([4, 4], np.int32),
    "total": np.array(5, np.int32),
}


def source_of(nodes, folder):
    words = set(nodes.replace("(", " ").replace(")", " ").replace(",", " ").split())
    model = make_model(f"() => (y) {{ {nodes} }}", 18, IMPORTS, **{k: v for k, v in CONSTANTS.items() if k in words})
    feed = {name: array for name, array in FEED.items() if name in words}
    for name, array in feed.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    return save(model, folder / "m.onnx"), feed


@pytest.mark.parametrize(
    "nodes",
    [
        f"h = {INT4}(x, packed, steps)",
        "h = com.microsoft.DynamicQuantizeMatMul(x, bytes, step)",
        "q, s, z = DynamicQuantizeLinear(x)  h = com.microsoft.MatMulIntegerToFloat(q, bytes, s, step, z)",
        "q, s, z = DynamicQuantizeLinear(rows)  h = com.microsoft.QGemm(q, s, z, bytes, step, z)",
        "q, s, z = DynamicQuantizeLinear(x)  h = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z)",
        "h = com.microsoft.GatherBlockQuantized<block_size=32>(nibbles, ids, blocks)",
        'h, index = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", gain, bias)',
        'h, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, "", "", "", "", lengths, total)',
        'h, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, "", "", lengths, total)',
        'h = com.microsoft.FusedConv<activation="Relu", strides=[2,2], pads=[1,0,1,0]>(image, filters)',
        'h = com.microsoft.FusedGemm<activation="Relu", transB=1>(rows, table)',
        "h = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(rows)",
        'h = ai.onnx.ml.Normalizer<norm="L2">(rows)',
        "h = ai.onnx.ml.ArrayFeatureExtractor(rows, columns)",
        "h = ai.onnx.ml.FeatureVectorizer<inputdimensions=[32,32]>(rows, rows)",
        "i = Cast<to=7>(ids)  h = ai.onnx.ml.OneHotEncoder<cats_int64s=[1,2,3]>(i)",
        "c = Gather<axis=1>(rows, columns)  h = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0]>(c)",
    ],
)
def test_the_inferred_shape_is_the_runtimes(tmp_path, nodes):
    source, feed = source_of(f"{nodes}  y = Shape(h)", tmp_path)
    cleave("compile", source, "-o", tmp_path / "c.onnx", "--no-verify")
    assert operators(tmp_path / "c.onnx") == []
    assert_close(run_model(tmp_path / "c.onnx", feed), run_model(source, feed), 0)


def operators_as_run(path):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(kernels_path())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = f"{path}.optimised", 3
    onnxruntime.InferenceSession(path, options)
    # The runtime does not save a Chain's body, but its attributes name the steps.
    found = []
    for node in onnx.load(f"{path}.optimised", load_external_data=False).graph.node:
        found += [entry.s.decode() for entry in node.attribute if entry.name.endswith(".operator")] or [node.op_type]
    return found


@pytest.mark.parametrize(
    "call",
    [
        "com.microsoft.SkipSimplifiedLayerNormalization(x, h, gain)",
        "com.microsoft.SkipLayerNormalization(x, h, gain, bias)",
        "com.microsoft.SkipLayerNormalization(h, x, gain, bias, bias)",
        "SimplifiedLayerNormalization(h, gain)",
        "com.microsoft.Gelu(h)",
        "com.microsoft.BiasGelu(h, bias)",
        "com.microsoft.FastGelu(h)",
        "com.microsoft.FastGelu(h, bias)",
        "com.microsoft.QuickGelu(h)",
        "com.microsoft.FusedMatMul<transB=1>(h, x)",
    ],
)
def test_a_fused_operator_takes_no_more_nodes_to_run(tmp_path, call):
    source, _ = source_of(f"h = {INT4}(x, packed, steps)  f = {call}  y = Abs(f)", tmp_path)
    cleave("compile", source, "-o", tmp_path / "c.onnx")
    after = operators_as_run(tmp_path / "c.onnx")
    assert len(after) <= len(operators_as_run(source)), after


@pytest.mark.parametrize(
    ("nodes", "flops"),
    [
        (f"y = {INT4}(x, packed, steps)", 2 * 10 * 32 * 32),
        ("q, s, z = DynamicQuantizeLinear(x)  y = MatMulInteger(q, bytes)", 2 * 10 * 32 * 8),
    ],
)
def test_quantised_products_are_counted(tmp_path, nodes, flops):
    (info,) = cleave_json("inspect", source_of(nodes, tmp_path)[0])["models"]
    assert (info["flops"], info["flops_are_complete"]) == (flops, True)


def test_an_unknown_operator_leaves_the_count_open(tmp_path):
    (info,) = cleave_json("inspect", source_of("y = com.microsoft.Mystery(x)", tmp_path)[0])["models"]
    assert not info["flops_are_complete"]


def test_a_subgraph_keeps_the_names_that_its_operator_looks_for(tmp_path):
    text = """(int32[B,L] input_ids) => (int32[?,?] tokens) {
      ids = Identity(input_ids)
      tokens = com.microsoft.GreedySearch<eos_token_id=0, pad_token_id=0, model_type=0, decoder=step
        (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask, float[2,B,1,P,4] past_0)
        => (float[B,S,4] logits, float[2,B,1,T,4] present_0) {
          logits = Gather(table, input_ids)
          one = Unsqueeze(logits, axes)
          two = Concat<axis=0>(one, one)
          present_0 = Concat<axis=3>(past_0, two)
        }>(ids, longest) }"""
    table = np.roll(np.eye(4, dtype=np.float32), 1, 1)
    model = make_model(text, 17, IMPORTS, table=table, axes=np.array([0, 2]), longest=np.array([5], np.int32))
    cleave("compile", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "c.onnx", "--target", "onnx")
    feed = {"input_ids": np.array([[1, 1]], np.int32)}
    assert_close(run_model(tmp_path / "c.onnx", feed), run_model(tmp_path / "m.onnx", feed), 0)
