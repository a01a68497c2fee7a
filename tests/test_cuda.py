"""--target cuda. No GPU is needed: the results are read back, and ONNX Runtime checks their graphs."""

import json
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from gpu_models import attention, dense_block, padded_attention, padded_feed, resnet_block, scaled, transformer_block
from support import (
    DECODER,
    assert_close,
    cleave,
    cleave_json,
    make_model,
    noise,
    open_session,
    operators,
    run_model,
    save,
)

PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "fp16"])


def compile_for_cuda(model, folder, precision="fp32", *options):
    source, result = save(model, folder / "source.onnx"), folder / "cuda.onnx"
    report = cleave_json("compile", source, "-o", result, "--target", "cuda", "--precision", precision, *options)
    verdict = report["verification"]
    assert {each["status"] for each in verdict["input_sets"]} == {"verified"}
    assert verdict["status"] == ("verified" if precision == "fp32" else "inconclusive")
    assert ("simulated" if precision == "fp32" else "--data") in verdict["reason"]
    # With this error the graph has passed the schemas, and only lacks a kernel for the CPU.
    with suppress(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        open_session(result)
    return Counter(operators(result)), report


def nodes_of(path, kind):
    return [node for node in onnx.load(path).graph.node if node.op_type == kind]


@PRECISIONS
def test_a_resnet_block_stays_channels_last(tmp_path, precision):
    counts, _ = compile_for_cuda(resnet_block(), tmp_path, precision)
    assert (counts["NhwcConv"], counts["SkipGroupNorm"], counts["GroupNorm"], counts["Transpose"]) == (4, 2, 1, 2)
    model = onnx.load(tmp_path / "cuda.onnx")
    types = {weight.name: weight.data_type for weight in model.graph.initializer}
    first, second = nodes_of(tmp_path / "cuda.onnx", "SkipGroupNorm")
    assert types[first.input[1]] == types[first.input[2]] == onnx.TensorProto.FLOAT
    assert [onnx.helper.get_node_attr_value(node, "activation") for node in (first, second)] == [1, 0]
    assert [len(node.output) for node in (first, second)] == [1, 2]


def test_group_norm_outside_the_kernels_limits_stays_plain(tmp_path):
    counts, report = compile_for_cuda(resnet_block(channels=6), tmp_path, "fp32", "--explain", "use-cuda-group-norm")
    assert counts["GroupNormalization"] == 3
    assert "even number of channels" in report["explanations"][0]["reason"]


def test_activations_beyond_fp16_come_out_finite_and_right(tmp_path):
    counts, report = compile_for_cuda(resnet_block(gain=1e5), tmp_path, "fp16")
    assert "it would overflow" in {kept["reason"] for kept in report["kept_fp32"]}
    assert counts["NhwcConv"] == 4
    assert report["verification"]["outputs"][0]["relative_l2"] < 3e-3


@PRECISIONS
def test_a_transformer_block_gets_packed_attention_and_fused_sums(tmp_path, precision):
    counts, _ = compile_for_cuda(transformer_block(), tmp_path, precision)
    assert (counts["SkipLayerNormalization"], counts["BiasSplitGelu"], counts["BiasAdd"], counts["Add"]) == (1, 1, 1, 0)
    assert [len(node.input) for node in nodes_of(tmp_path / "cuda.onnx", "MultiHeadAttention")] == [1, 2]


def test_packed_weights_are_interleaved_by_head(tmp_path):
    model = transformer_block()
    compile_for_cuda(model, tmp_path)
    given = {weight.name: onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer}
    written = [onnx.numpy_helper.to_array(weight) for weight in onnx.load(tmp_path / "cuda.onnx").graph.initializer]
    for names in (["ownwq", "ownwk", "ownwv"], ["otherwk", "otherwv"]):
        expected = np.stack([given[name].reshape(32, 2, 16) for name in names], axis=2).reshape(32, -1)
        assert any(np.array_equal(weight, expected) for weight in written)


def test_masked_attention_runs_in_onnxruntimes_own_cpu_kernel(tmp_path):
    text = f"""(float[N,S,32] x, float[N,L,32] context, float[N,1,1,L] mask) => (float[N,S,32] y)
        <int64[4] by_head = {{0, 0, 2, 16}}, int64[3] merged = {{0, 0, 32}}, float quarter = {{0.25}}>
        {{ {attention("y", "x", "context", "mask")} }}"""
    model = make_model(text, **{f"yw{part}": scaled(32, 32, seed=seed) for seed, part in enumerate("qkv")})
    counts, _ = compile_for_cuda(model, tmp_path)
    assert counts["MultiHeadAttention"] == 1
    feed = {"x": noise(2, 5, 32), "context": noise(2, 7, 32), "mask": noise(2, 1, 1, 7)}
    assert_close(run_model(tmp_path / "cuda.onnx", feed), run_model(tmp_path / "source.onnx", feed))


def test_hidden_keys_align_the_bias_and_change_no_answer(tmp_path):
    text = """(float[B,2,T,8] q, float[B,2,8,S] k, float[B,2,S,8] v, float[B,1,T,S] mask) => (float[B,2,T,8] y) {
        raw = MatMul(q, k)  scores = Add(raw, mask)  weights = Softmax(scores)  y = MatMul(weights, v) }"""
    counts, _ = compile_for_cuda(make_model(text), tmp_path)
    assert (counts["MultiHeadAttention"], counts["Pad"]) == (1, 3)
    for keys in (1, 8, 77):
        mask = noise(2, 1, 8, keys)
        mask[0, 0, 0] = -3e38  # This row stays uniform over the real keys alone.
        feed = {"q": noise(2, 2, 8, 8), "k": noise(2, 2, 8, keys), "v": noise(2, 2, keys, 8, seed=1), "mask": mask}
        assert_close(run_model(tmp_path / "cuda.onnx", feed), run_model(tmp_path / "source.onnx", feed))


@pytest.mark.parametrize(("query", "products"), [("x", 0), ("projected", 1)])
def test_in_fp16_an_unusual_scale_goes_into_the_query(tmp_path, query, products):
    text = f"""(float[N,S,32] x, float[N,2,16,L] k, float[N,2,L,16] v) => (float[N,2,S,16] y)
        <int64[4] by_head = {{0, 0, 2, 16}}> {{
        projected = MatMul(x, w)  q4 = Reshape({query}, by_head)  q = Transpose<perm=[0,2,1,3]>(q4)
        scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v) }}"""
    counts, _ = compile_for_cuda(make_model(text, w=scaled(32, 32)), tmp_path, "fp16")
    (node,) = nodes_of(tmp_path / "cuda.onnx", "MultiHeadAttention")
    assert onnx.helper.get_node_attr_value(node, "scale") == 0.25
    # The check of the sizes that share a name multiplies too.
    types = {weight.name: weight.data_type for weight in onnx.load(tmp_path / "cuda.onnx").graph.initializer}
    scalings = [
        each for each in nodes_of(tmp_path / "cuda.onnx", "Mul") if types.get(each.input[1]) == onnx.TensorProto.FLOAT16
    ]
    assert (counts["MatMul"], len(scalings)) == (products, 1 - products)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [
        ("pads=[1,0,1,2]", 1),
        ("pads=[2,1,0,1], strides=[2,2], ceil_mode=1", 1),
        ('auto_pad="SAME_UPPER", strides=[2,1]', 1),
        ("pads=[2,1,0,1]", 0),
        ("pads=[1,1,1,1], strides=[2,2], ceil_mode=1", 0),
    ],
)
def test_an_average_that_would_miscount_its_padding_reads_a_pad(tmp_path, padding, pads):
    text = f"""(float[N,2,H,W] x) => (float[N,2,?,?] y) {{
        y = AveragePool<kernel_shape=[3,3], count_include_pad=1, {padding}>(x) }}"""
    counts, _ = compile_for_cuda(make_model(text, opset=19), tmp_path)
    assert counts["Pad"] == pads
    feed = {"x": noise(2, 2, 6, 7)}
    assert_close(run_model(tmp_path / "cuda.onnx", feed), run_model(tmp_path / "source.onnx", feed))


def test_a_bias_leaves_its_convolution_and_joins_a_group_norm(tmp_path):
    compile_for_cuda(resnet_block(), tmp_path)
    assert [len(node.input) for node in nodes_of(tmp_path / "cuda.onnx", "NhwcConv")] == [2, 2, 2, 2]
    assert [len(node.input) for node in nodes_of(tmp_path / "cuda.onnx", "SkipGroupNorm")] == [4, 5]


def test_the_biases_of_both_branches_join_a_group_norm(tmp_path):
    text = """(float[N,4,5,5] x) => (float[N,8,5,5] y) {
        r = Relu(x)  a = Conv(x, k, first)  b = Conv(r, k, second)  sum = Add(a, b)
        y = GroupNormalization<num_groups=2>(sum, first, second) }"""
    model = make_model(text, opset=21, k=scaled(8, 4, 1, 1), first=noise(8), second=noise(8, seed=1))
    counts, _ = compile_for_cuda(model, tmp_path)
    assert (counts["SkipGroupNorm"], counts["Add"]) == (1, 0)


@PRECISIONS
def test_a_dense_block_transposes_only_its_ends_and_around_its_pool(tmp_path, precision):
    counts, _ = compile_for_cuda(dense_block(), tmp_path, precision)
    assert (counts["Transpose"], counts["MaxPool"], counts["BatchNormalization"]) == (4, 1, 0)


@pytest.mark.parametrize("target", ["cuda", "webgpu"])
def test_a_channels_last_node_that_onnxruntime_wrote_passes_through(tmp_path, target):
    text = '(float[1,6,6,4] x) => (float[1,6,6,4] y) { y = com.ms.internal.nhwc.Conv<activation="Relu">(x, k) }'
    source = save(make_model(text, imports=', "com.ms.internal.nhwc": 18', k=noise(4, 4, 1, 1)), tmp_path / "m.onnx")
    cleave("compile", source, "-o", tmp_path / "out.onnx", "--target", target, "--no-verify")
    (node,) = onnx.load(tmp_path / "out.onnx").graph.node
    assert (node.domain, onnx.helper.get_node_attr_value(node, "activation")) == ("com.ms.internal.nhwc", b"Relu")


def test_in_fp16_a_batch_norm_with_a_large_mean_keeps_its_one_rounding(tmp_path):
    counts, _ = compile_for_cuda(dense_block(mean=40), tmp_path, "fp16")
    assert counts["BatchNormalization"] == 1


@pytest.mark.parametrize(("fill", "fused"), [(-np.inf, 1), (-3e38, 0)])
def test_in_fp16_shared_heads_keep_what_a_wholly_masked_row_gives(tmp_path, fill, fused):
    source, result = save(padded_attention(fill, kv_heads=2), tmp_path / "source.onnx"), tmp_path / "cuda.onnx"
    np.savez(tmp_path / "in.npz", **padded_feed(tokens=9, padding=3))
    options = (
        "--target=cuda",
        "--precision=fp16",
        "--data",
        tmp_path / "in.npz",
        "--disable=use-group-query-attention",
    )
    assert cleave_json("compile", source, "-o", result, *options)["verification"]["status"] == "verified"
    assert operators(result).count("MultiHeadAttention") == fused


def test_the_lowest_mask_stays_finite_in_the_kernels_base_2(tmp_path):
    compile_for_cuda(padded_attention(np.finfo(np.float32).min), tmp_path)
    model = onnx.load(tmp_path / "cuda.onnx")
    (node,) = nodes_of(tmp_path / "cuda.onnx", "MultiHeadAttention")
    model.graph.output.append(onnx.ValueInfoProto(name=node.input[5]))
    feed = padded_feed(tokens=9, padding=3)
    answer, bias = run_model(save(model, tmp_path / "shown.onnx"), feed)
    assert -3.4e38 < float(bias.min()) * np.log2(np.e) < -1e30
    assert_close([answer], run_model(tmp_path / "source.onnx", feed))


@pytest.mark.parametrize(("heads", "size", "has_bias"), [(5, 203, False), (5, 205, True)])
def test_heads_beyond_one_block_of_threads_get_a_bias(tmp_path, heads, size, has_bias):
    compile_for_cuda(padded_attention(-1e9, heads, heads, size), tmp_path)
    (node,) = nodes_of(tmp_path / "cuda.onnx", "MultiHeadAttention")
    assert bool(node.input[3]) == has_bias


@pytest.mark.parametrize("kv_heads", [4, 2, 1])
def test_rows_that_see_no_key_stay_zero(tmp_path, kv_heads):
    counts, _ = compile_for_cuda(padded_attention(-np.inf, kv_heads=kv_heads), tmp_path)
    assert (counts["MultiHeadAttention"], counts["Softmax"]) == (1, 0)
    feed = padded_feed(tokens=9, padding=3)
    expected = run_model(tmp_path / "source.onnx", feed)
    assert not expected[0][0, :3].any()
    assert_close(run_model(tmp_path / "cuda.onnx", feed), expected)


@pytest.mark.parametrize(("fill", "fused"), [(-65504, 0), (-1e9, 1)])
def test_a_fill_becomes_a_bias_only_if_it_swallows_the_scores(tmp_path, fill, fused):
    text = """(float[2,3,5,4] q, float[2,3,4,6] k, float[2,3,6,4] v, bool[5,6] keep) => (float[2,3,5,4] y) {
        raw = MatMul(q, k)  scores = Where(keep, raw, fill)  weights = Softmax(scores)  y = MatMul(weights, v) }"""
    first_row_hidden = np.tri(5, 6, -1, dtype=bool)
    np.savez(tmp_path / "in.npz", q=noise(2, 3, 5, 4), k=noise(2, 3, 4, 6), v=noise(2, 3, 6, 4), keep=first_row_hidden)
    model = make_model(text, fill=np.array(fill, np.float32))
    counts, _ = compile_for_cuda(model, tmp_path, "fp32", "--data", tmp_path / "in.npz")
    assert counts["MultiHeadAttention"] == fused


def test_a_mask_that_broadcasts_the_keys_stays_plain(tmp_path):
    text = """(float[2,3,5,4] q, float[2,3,4,1] k, float[2,3,6,4] v, float[5,6] bias) => (float[2,3,5,4] y) {
        raw = MatMul(q, k)  scores = Add(raw, bias)  weights = Softmax(scores)  y = MatMul(weights, v) }"""
    counts, _ = compile_for_cuda(make_model(text), tmp_path)
    assert counts["MultiHeadAttention"] == 0


def test_a_gate_of_another_width_stays_plain(tmp_path):
    counts, _ = compile_for_cuda(transformer_block(hidden=256), tmp_path)
    assert (counts["BiasSplitGelu"], counts["Gelu"]) == (0, 1)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="there is a CUDA provider")
@pytest.mark.parametrize("command", [("bench", DECODER), ("compare", DECODER, DECODER)])
def test_a_missing_provider_is_a_clear_error(command):
    assert "has no CUDA provider" in cleave(*command, "--device", "cuda", status=1).stderr
    assert "cuda:N" in cleave(*command, "--device", "cuda:x", status=2).stderr


def make_pipeline(folder):
    for part in ("unet", "vae_decoder", "scheduler"):
        (folder / part).mkdir(parents=True)
    (folder / "model_index.json").write_text(json.dumps({"_class_name": "StableDiffusionPipeline"}))
    (folder / "scheduler" / "scheduler_config.json").write_text("{}")
    save(transformer_block(), folder / "unet" / "model.onnx", save_as_external_data=True, location="weights.pb")
    save(resnet_block(), folder / "vae_decoder" / "model.onnx")
    return folder


def test_a_pipeline_compiles_whole_and_the_rest_is_copied(tmp_path):
    source, result = make_pipeline(tmp_path / "pipeline"), tmp_path / "out"
    options = ("compile", source, "-o", result, "--target", "cuda", "--precision", "fp16", "--dim", "L=77")
    reports = cleave_json(*options)["models"]
    assert [report["output"] for report in reports] == [
        str(result / part / "model.onnx") for part in ("unet", "vae_decoder")
    ]
    files = {str(path.relative_to(result)) for path in result.rglob("*") if path.is_file()}
    assert files == {"model_index.json", "scheduler/scheduler_config.json", "unet/model.onnx", "vae_decoder/model.onnx"}
    assert "MultiHeadAttention" in operators(result / "unet" / "model.onnx")
    assert "exists already" in cleave(*options, status=1).stderr


def test_a_pipeline_with_a_bad_model_leaves_nothing(tmp_path):
    source = make_pipeline(tmp_path / "pipeline")
    (source / "vae_decoder" / "model.onnx").write_bytes(b"")
    assert "vae_decoder" in cleave("compile", source, "-o", tmp_path / "out", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["pipeline"]
