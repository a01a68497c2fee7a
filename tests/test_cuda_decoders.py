"""Language models and quantised weights under --target cuda. ONNX Runtime's CPU provider has these operators too, so
its kernels give the answers."""

import json

import decoders
import numpy as np
import onnx
import pytest
from gpu_models import (
    blocked_layer_with_bias,
    decoder_feed,
    dequantised_layer,
    exported_decoder,
    scaled,
    with_branch_as_input,
)
from onnx import TensorProto
from support import assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save


def compile_for_cuda(model, folder, *options):
    source, result = save(model, folder / "source.onnx"), folder / "cuda.onnx"
    report = cleave_json("compile", source, "-o", result, "--target", "cuda", *options)
    assert {each["status"] for each in report["verification"]["input_sets"]} == {"verified"}
    return source, result, report


@pytest.fixture(scope="module", params=[np.float32, np.float16])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    options = ["--fp16-io"] if request.param == np.float16 else []
    source, result, _ = compile_for_cuda(exported_decoder(), folder, "--precision", "fp16", *options)
    return source, result, request.param


@pytest.mark.parametrize(
    ("batch", "tokens", "past", "padding", "is_fused"),
    [
        (2, 5, 0, 0, True),
        (2, 1, 6, 0, True),
        (1, 3, 6, 0, True),
        # The kernel refuses a batch that has both a past and several queries.
        (2, 3, 6, 0, False),
        (2, 5, 0, 2, False),
        (2, 1, 6, 2, False),
    ],
)
def test_group_query_attention_runs_only_without_padding(exported, tmp_path, batch, tokens, past, padding, is_fused):
    source, result, dtype = exported
    feed = decoder_feed(batch, tokens, past, padding, dtype)
    expected = [each.astype(dtype) for each in run_model(source, decoder_feed(batch, tokens, past, padding))]
    actual = run_model(result, feed)
    assert_close(actual[1:], expected[1:], 1e-2)
    # The padding's own rows see no key, and the CPU provider rounds their mask otherwise than a GPU.
    is_real = feed["attention_mask"][:, past:] == 1
    assert_close([actual[0][is_real]], [expected[0][is_real]], 1e-2)
    either = with_branch_as_input(result, tmp_path / "either.onnx")
    assert run_model(either, feed | {"branch": [False]})[-1] == is_fused


def test_the_kernel_extends_a_cache_that_is_in_fp16(exported):
    _, result, dtype = exported
    (choice,) = (node for node in onnx.load(result).graph.node if node.op_type == "If")
    assert len(choice.output) == (3 if dtype == np.float16 else 1)


def test_a_mask_that_is_always_causal_needs_no_choice(tmp_path):
    model = exported_decoder(cached=False)
    model.graph.input.pop(1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 6), np.int64), "attention_mask"))
    _, result, _ = compile_for_cuda(model, tmp_path, "--precision", "fp16", "--dim", "S=6")
    assert "GroupQueryAttention" in operators(result)
    assert "If" not in operators(result)


def test_in_fp32_a_decoder_gains_the_norms_and_the_rotations(tmp_path):
    source, result, _ = compile_for_cuda(exported_decoder(), tmp_path)
    fused = {"RotaryEmbedding", "SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"}
    assert fused <= set(operators(result))
    feed = decoder_feed(2, 3, 4, padding=1)
    assert_close(run_model(result, feed), run_model(source, feed))


@pytest.mark.parametrize("positions", ["", ", at"])
@pytest.mark.parametrize("attributes", ["", ", interleaved=1", ", rotary_embedding_dim=8"])
def test_the_operators_of_opset_23_come_down_to_21(tmp_path, positions, attributes):
    pairs = 4 if "dim" in attributes else 8
    table = f"20,{pairs}" if positions else f"2,5,{pairs}"
    text = f"""(float[2,5,32] x, float[{table}] cos, float[{table}] sin) => (float[2,5,32] y) {{
        n = RMSNormalization(x, gain)  q = RotaryEmbedding<num_heads=2{attributes}>(n, cos, sin{positions})
        y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, x, x) }}"""
    model = make_model(text, opset=23, gain=noise(32), at=np.arange(10).reshape(2, 5) * 2)
    _, result, report = compile_for_cuda(model, tmp_path)
    assert (report["after"]["opset"], report["warnings"]) == (21, [])
    assert {"MultiHeadAttention", "RotaryEmbedding"} <= set(operators(result))


@pytest.mark.parametrize(
    ("node", "options", "cause"),
    [("Attention<softcap=2.0>(x, x, x)", [], "Attention"), ("Elu(x)", ["--opset", 23], "--opset")],
)
def test_a_model_that_stays_above_opset_21_gets_a_warning(tmp_path, node, options, cause):
    model = make_model(f"(float[1,2,5,8] x) => (float[1,2,5,8] y) {{ y = {node} }}", opset=23)
    (warning,) = compile_for_cuda(model, tmp_path, *options)[2]["warnings"]
    assert f"stays at 23 because of {cause}" in warning


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8])
@pytest.mark.parametrize(
    "form",
    [
        {"block": 32},
        {"block": 32, "zero_points": False, "transposed": True},
        {"block": 48, "k": 100, "n": 7},
        {"block": 256, "k": 70},
        {"k": 256, "transposed": True},
        {"k": 71, "n": 5, "zero_points": False},
        {"by_column": False},
    ],
    ids=str,
)
def test_dequantised_weights_keep_their_numbers_in_matmul_nbits(tmp_path, dtype, form):
    source, result, _ = compile_for_cuda(dequantised_layer(dtype, **form), tmp_path)
    assert set(operators(result)) - {"Add"} == {"MatMulNBits"}
    feed = {"x": noise(3, form.get("k", 96))}
    assert_close(run_model(result, feed), run_model(source, feed))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_blocked_product_loses_its_bias_and_its_accuracy_level(tmp_path, precision):
    _, result, _ = compile_for_cuda(blocked_layer_with_bias(), tmp_path, "--precision", precision)
    graph = onnx.load(result).graph
    (product,) = (node for node in graph.node if node.op_type == "MatMulNBits")
    assert len(product.input) == 3
    assert "accuracy_level" not in {attribute.name for attribute in product.attribute}
    (scales,) = (weight for weight in graph.initializer if weight.name == product.input[2])
    assert scales.data_type == (TensorProto.FLOAT if precision == "fp32" else TensorProto.FLOAT16)


@pytest.fixture
def layers(tmp_path):
    """Three layers of awkward sizes, and samples whose channels are correlated as real ones are."""
    text = """(float[M,70] x) => (float[M,8] z, float[M,50] y) {
        [first] a = MatMul(x, w)  r = Tanh(a)  [second] y = Gemm<transB=1>(r, v, bias)  [small] z = MatMul(r, u) }"""
    constants = {"w": scaled(70, 1040), "v": scaled(1040, 50).T, "bias": noise(50), "u": scaled(1040, 8)}
    (tmp_path / "data").mkdir()
    for seed in range(8):
        np.savez(tmp_path / "data" / f"{seed}.npz", x=noise(256, 12, seed=seed) @ scaled(12, 70))
    return make_model(text, **constants), tmp_path / "data"


def error_of(source, result):
    feed = {"x": noise(64, 12, seed=99) @ scaled(12, 70)}
    actual, expected = run_model(result, feed)[1], run_model(source, feed)[1]
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def bits_in(report):
    return [layer["bits"] for layer in report["quantisation"]["layers"]]


def test_int4_loses_less_with_data(layers, tmp_path):
    model, data = layers
    source, result, report = compile_for_cuda(model, tmp_path, "--precision", "int4")
    assert (bits_in(report), report["verification"]["status"]) == ([4, 8, 16], "inconclusive")
    nearest = error_of(source, result)
    _, _, report = compile_for_cuda(model, tmp_path, "--precision", "int4", "--data", data)
    assert (bits_in(report), report["verification"]["status"]) == ([4, 4, 16], "verified")
    assert error_of(source, result) < nearest / 2 < 0.05


def test_int4_widens_layers_until_the_error_holds(layers, tmp_path):
    model, data = layers
    options = ("--precision", "int4", "--data", data, "--max-error")
    source, result, report = compile_for_cuda(model, tmp_path, *options, 0.01)
    assert bits_in(report) == [8, 8, 16]
    assert error_of(source, result) < 0.01
    refused = cleave("compile", source, "-o", tmp_path / "none.onnx", "--target", "cuda", *options, 1e-3, status=3)
    assert "even with 8 bits in every layer" in refused.stderr
    assert not (tmp_path / "none.onnx").exists()


def test_int4_leaves_the_layers_that_are_exempt(layers, tmp_path):
    _, result, report = compile_for_cuda(layers[0], tmp_path, "--precision", "int4", "--keep-fp32", "first")
    assert bits_in(report) == [32, 8, 16]
    assert operators(result).count("MatMulNBits") == 1


@pytest.mark.parametrize("options", [[], ["--fp16-io"]])
def test_a_folder_for_onnxruntime_genai_asks_for_cuda_and_generates_the_same(tmp_path, options):
    source, result = decoders.write_folder(tmp_path / "chat"), tmp_path / "out"
    cleave("compile", source, "-o", result, "--target", "cuda", "--precision", "fp16", *options)
    assert ("Cast" in operators(result / "model.onnx")[-1:]) == (not options)
    config = json.loads((result / "genai_config.json").read_text())
    session = config["model"]["decoder"]["session_options"]
    assert session == {"provider_options": [{"cuda": {}}]}

    session["provider_options"] = []
    (result / "genai_config.json").write_text(json.dumps(config))
    (expected_tokens, expected), (tokens, logits) = (
        decoders.generate(each, [[1, 2, 3]], 4) for each in (source, result)
    )
    assert tokens == expected_tokens
    assert_close([logits.astype(np.float32)], [expected], 1e-2)
