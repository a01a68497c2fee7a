"""--target webgpu and --device webgpu, on ONNX Runtime's own provider over a software Vulkan driver.

`./dev test gpu` runs them on the machine's own adapter.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from decoders import LAYERS, decoder, generate, prompt, write_folder
from gpu_models import decoder_feed, exported_decoder
from support import HAS_A_GPU, ROOT, assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

sys.path.insert(0, str(ROOT / "bench"))
from plain_diffusion import unet
from plain_onnx import FLOAT

CONTRIB = ', "com.microsoft": 1'


@cache
def driver_environment():
    if HAS_A_GPU:
        return dict(os.environ)
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    return json.loads(subprocess.check_output([sys.executable, ROOT / "tools" / "webgpu_driver.py", *show]))


def on_the_driver(*arguments, status=0):
    return json.loads(cleave(*arguments, "--json", status=status, env=driver_environment()).stdout)


def compile_verified(source, feed, *options):
    """Returns the result, which has been verified on the provider, and the report."""
    data, result = source.with_name("inputs.npz"), source.with_name("result.onnx")
    np.savez(data, **feed)
    report = on_the_driver("compile", source, "-o", result, "--target", "webgpu", "--data", data, *options)
    assert report["verification"]["status"] == "verified", report["verification"]["reason"]
    return result, report


def launched(model):
    """What the provider runs, for the inputs beside the model."""
    options = ("--device", "webgpu", "--data", model.with_name("inputs.npz"), "--seconds", 0.001)
    return Counter(
        {row["name"]: row["count"] for row in on_the_driver("bench", model, *options)["models"][0]["operators"]}
    )


def error_on_the_provider(source, model):
    data = source.with_name("inputs.npz")
    verdict = on_the_driver("compare", source, model, "--device", "webgpu", "--data", data, "--tolerance", 1)
    return max(output["relative_l2"] for output in verdict["outputs"])


def reasons_of(report):
    return {entry["reason"] for entry in report["kept_fp32"]}


def test_a_unet_in_fp16_stays_on_the_gpu_and_channels_last(tmp_path):
    source = unet(tmp_path / "source.onnx", FLOAT, widths=[64], depth=1, side=8, context_width=16)
    feed = {"latent": noise(1, 4, 8, 8), "timestep": np.float32([[500]]), "context": noise(1, 77, 16)}
    result, report = compile_verified(source, feed, "--precision", "fp16")
    assert not report["warnings"]
    assert report["after"]["file_bytes"] < 0.55 * report["before"]["file_bytes"]
    kernels = launched(result)
    assert kernels["MultiHeadAttention"] == 2 and "MemcpyToHost" not in kernels
    # Two around each GroupNorm, and one at each end.
    assert kernels["Transpose"] == 2 * kernels["InstanceNormalization"] + 2


def test_a_convolutional_network_is_standard_onnx_and_transposes_only_its_ends(tmp_path):
    text = """(float[N,4,H,W] x) => (float[N,8,1,1] y) <float[4] twice = {1, 1, 2, 2}> {
        a = Conv<pads=[1,1,1,1]>(x, first)  b = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(a)  c = Resize(b, , twice)
        d = Conv(c, second)  e = Add(c, d)  f = ConvTranspose<strides=[2,2]>(e, second)  y = GlobalAveragePool(f) }"""
    source = save(make_model(text, opset=22, first=noise(8, 4, 3, 3), second=noise(8, 8, 1, 1)), tmp_path / "m.onnx")
    feed = {"x": noise(2, 4, 5, 6)}
    result, report = compile_verified(source, feed)
    assert report["after"]["opset"] == 21
    onnx.checker.check_model(result, full_check=True)
    assert_close(run_model(result, feed), run_model(source, feed))
    kernels = launched(result)
    assert kernels["Transpose"] == 2 and "MemcpyToHost" not in kernels


def attention(mask="", zeroes_rows=False):
    masking = {"": "m = Identity(s)", "bias": "m = Add(s, mask)"}[mask]
    weights = "n = IsNaN(p)  w = Where(n, zero, p)" if zeroes_rows else "w = Identity(p)"
    text = f"""(float[B,T,32] x{", float[B,1,T,T] mask" if mask else ""}) => (float[B,T,32] y)
        <int64[4] heads = {{0, 0, 4, 8}}, int64[3] rows = {{0, 0, 32}}, float zero = {{0}}> {{
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
        qt = Transpose<perm=[0,2,1,3]>(q4)  kt = Transpose<perm=[0,2,3,1]>(k4)  vt = Transpose<perm=[0,2,1,3]>(v4)
        s = MatMul(qt, kt)  {masking}  p = Softmax<axis=-1>(m)  {weights}
        o = MatMul(w, vt)  ot = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(ot, rows) }}"""
    return make_model(text, **{name: noise(32, 32, seed=seed) / 8 for seed, name in enumerate(["wq", "wk", "wv"])})


def test_attention_keeps_clear_of_flash_attention(tmp_path):
    source = save(attention(), tmp_path / "source.onnx")
    result, _ = compile_verified(source, {"x": noise(2, 70, 32)})
    assert operators(result) == ["MatMul", "Split", "MultiHeadAttention"]
    # Where the heads cannot be widened, it is spelled out.
    result, _ = compile_verified(source, {"x": noise(2, 70, 32)}, "--disable", "widen-heads")
    assert "Softmax" in operators(result)


@pytest.mark.skipif(HAS_A_GPU, reason="the fault shows on some adapters only")
def test_the_providers_flash_attention_is_still_wrong(tmp_path):
    """Once this fails, the rules that keep clear of it can go."""
    text = "(float[1,40,8] x) => (float[1,40,8] y) { y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x) }"
    source = save(make_model(text, imports=CONTRIB), tmp_path / "source.onnx")
    result, _ = compile_verified(source, {"x": noise(1, 40, 8)})
    assert error_on_the_provider(source, source) > 1e-3 > 1e-5 > error_on_the_provider(source, result)


def test_wholly_masked_rows_stay_zero_without_a_copy_to_the_host(tmp_path):
    mask = np.where(np.tri(40, k=-2, dtype=bool), 0, -np.inf).astype(np.float32)[None, None]
    source = save(attention("bias", zeroes_rows=True), tmp_path / "source.onnx")
    feed = {"x": noise(1, 40, 32), "mask": mask}
    assert not run_model(source, feed)[0][0, :2].any()
    result, _ = compile_verified(source, feed)
    kernels = launched(result)
    assert kernels["MultiHeadAttention"] == 1 and "MemcpyToHost" not in kernels


@pytest.mark.parametrize("settings", ["", ", local_window_size=9, rotary_interleaved=1, scale=0.3"])
def test_a_decoders_long_prompts_are_right(tmp_path, settings):
    source = save(decoder(settings), tmp_path / "source.onnx")
    result, report = compile_verified(source, prompt(40))
    assert not report["warnings"] and operators(result).count("GroupQueryAttention") == LAYERS
    for feed in (prompt(35, past=6), prompt(1, past=50), prompt(33, batch=2)):
        np.savez(tmp_path / "inputs.npz", **feed)
        assert error_on_the_provider(source, result) < 1e-5


def test_a_soft_cap_is_refused_and_a_smooth_softmax_is_right(tmp_path):
    source, result = save(decoder(", softcap=2.0"), tmp_path / "capped.onnx"), tmp_path / "out.onnx"
    assert "soft cap" in cleave("compile", source, "-o", result, "--target=webgpu", "--no-verify", status=1).stderr
    assert not result.exists()
    source, result = save(decoder(", smooth_softmax=1"), tmp_path / "smooth.onnx"), tmp_path / "out.onnx"
    cleave("compile", source, "-o", result, "--target=webgpu", "--no-verify")
    np.savez(tmp_path / "inputs.npz", **prompt(40))
    assert error_on_the_provider(source, result) < 1e-5


GENERATE = """
import json, sys, onnxruntime_ep_webgpu as plugin, onnxruntime_genai as genai
from decoders import generate
genai.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
print(json.dumps(generate(sys.argv[1], [list(range(40, 90))], 5)[1][..., :256].tolist()))
"""


def test_onnxruntime_genai_generates_from_a_long_prompt_with_its_caches_in_place(tmp_path):
    source, result = write_folder(tmp_path / "source"), tmp_path / "result"
    cleave("compile", source, "-o", result, "--target", "webgpu", "--no-verify")
    options = json.loads((result / "genai_config.json").read_text())["model"]["decoder"]["session_options"]
    assert options["provider_options"] == [{"webgpu": {}}]
    printed = subprocess.check_output(
        [sys.executable, "-c", GENERATE, result], env=driver_environment(), cwd=ROOT / "tests"
    )
    _, logits = generate(source, [list(range(40, 90))], 5)
    assert_close([np.float32(json.loads(printed))], [logits[..., :256]])


def test_four_bit_weights_are_matmul_nbits(tmp_path):
    source, result = save(decoder(), tmp_path / "source.onnx"), tmp_path / "result.onnx"
    (tmp_path / "samples").mkdir()
    for tokens in (12, 20, 36, 40):
        np.savez(tmp_path / "samples" / f"{tokens}.npz", **prompt(tokens))
    options = ("--target", "webgpu", "--precision", "int4", "--data", tmp_path / "samples")
    report = on_the_driver("compile", source, "-o", result, *options)
    assert report["verification"]["status"] == "verified"
    assert report["after"]["file_bytes"] < 0.35 * report["before"]["file_bytes"]
    np.savez(tmp_path / "inputs.npz", **prompt(1, past=5))
    assert launched(result)["MatMulNBits"] >= 5 * LAYERS


def test_deep_sums_add_up_in_fp32_and_keep_small_weights(tmp_path):
    text = "(float[N,8192] x) => (float[N,16] y) { h = MatMul(x, deep)  r = Relu(h)  y = MatMul(r, shallow) }"
    model = make_model(text, deep=np.abs(noise(8192, 16)) / 64, shallow=noise(16, 16))
    source = save(model, tmp_path / "source.onnx")
    result, report = compile_verified(source, {"x": np.abs(noise(4, 8192))}, "--precision", "fp16")
    assert "its sums would lose too much in fp16" in reasons_of(report)
    assert report["after"]["file_bytes"] < 0.55 * report["before"]["file_bytes"]
    # Rounding after each operator, which is all that other targets allow for, does not show the loss.
    other = tmp_path / "other.onnx"
    cleave("compile", source, "-o", other, "--target=onnx", "--precision=fp16", "--data", tmp_path / "inputs.npz")
    assert error_on_the_provider(source, other) > 2e-2 > 3e-3 > error_on_the_provider(source, result)


def test_shared_weights_that_are_only_stored_in_fp16_get_its_tolerance(tmp_path):
    text = "(float[N,8192] x) => (float[N,16] y, float[N,16] z) { y = MatMul(x, w)  s = Sqrt(x)  z = MatMul(s, w) }"
    source = save(make_model(text, w=np.abs(noise(8192, 16)) / 64), tmp_path / "source.onnx")
    _, report = compile_verified(source, {"x": np.abs(noise(4, 8192))}, "--precision", "fp16")
    assert report["after"]["file_bytes"] < 0.55 * report["before"]["file_bytes"]


def test_shallow_sums_stay_in_fp16(tmp_path):
    source = save(
        make_model("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=noise(64, 64)), tmp_path / "m.onnx"
    )
    assert not reasons_of(compile_verified(source, {"x": noise(8, 64)}, "--precision", "fp16")[1])


def test_sums_that_overflow_on_the_way_add_up_in_fp32(tmp_path):
    text = """(float[1,8,128,128] x, float[N,64] v) => (float[1,8,1,1] y, float[N,8] z) {
        c = Conv(x, w)  p = GlobalAveragePool(c)  y = Conv(p, w)  z = MatMul(v, cancelling) }"""
    cancelling = np.repeat(np.float32([[300], [-299]]), 32, axis=0) + noise(64, 8)
    model = make_model(text, w=np.abs(noise(8, 8, 1, 1)), cancelling=cancelling)
    feed = {"x": 10 + noise(1, 8, 128, 128), "v": 10 + noise(2, 64) / 100}
    _, report = compile_verified(save(model, tmp_path / "m.onnx"), feed, "--precision", "fp16")
    assert {"the device would add it up in fp16", "its partial sums would overflow"} <= reasons_of(report)


def each_after_a_negation(statements, opset=21, **constants):
    """A model with an output for each statement, whose operand `x` is computed on the GPU."""
    nodes = " ".join(f"y{index} = {statement}" for index, statement in enumerate(statements))
    prelude = "x = Neg(input)  big = Greater(x, input)  small = Less(x, one)  flipped = Transpose<perm=[0,1,3,2]>(x)"
    prelude += " huge = Exp(x)  most = ReduceMax(x)  whole = Greater(most, one)  corner = Less(one, most)"
    prelude += " column = ReduceMax(x, leading)  row = Greater(column, one)"
    text = f"(float[2,4,6,6] input) => () <float one = {{1}}, int64[3] leading = {{0, 1, 2}}> {{ {prelude} {nodes} }}"
    model = make_model(text, opset=opset, **constants)
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{index}") for index in range(len(statements)))
    return onnx.shape_inference.infer_shapes(model)


BACKWARDS = {"start": np.array([-2]), "end": np.array([-99]), "axis": np.array([0]), "step": np.array([-1])}
HALVES = {"input": np.round(4 * noise(2, 4, 6, 6)) / 2}


def test_operators_without_a_kernel_are_spelled_with_those_that_have_one(tmp_path):
    statements = [f"{name}(x)" for name in ("LogSoftmax<axis=1>", "Round", "Sign", "Selu", "Softsign", "IsNaN", "Mish")]
    statements += ["Sum(x, flipped, input)", "Mean(x, flipped)", "Or(big, small)", "Xor(big, small)"]
    statements += ["SpaceToDepth<blocksize=2>(x)", "Trilu<upper=0>(x, diagonal)", "GridSample(x, grid)"]
    statements += ["ReduceLogSumExp(huge, two)", "And(big, whole)", "And(corner, row)"]
    statements += ["Slice(x, back, beyond, two, back)"]
    bounds = {"back": np.array([-2]), "beyond": np.array([-99]), "two": np.array([2])}
    model = each_after_a_negation(statements, diagonal=np.array(-1), grid=noise(2, 3, 3, 2), **bounds)
    result, report = compile_verified(save(model, tmp_path / "m.onnx"), HALVES)
    assert not report["warnings"]
    assert "MemcpyToHost" not in launched(result)


def test_what_stays_on_the_cpu_is_named(tmp_path):
    model = each_after_a_negation(["LRN<size=3>(x)", "Hardmax(x)", "Cast<to=11>(x)"])
    result, report = compile_verified(save(model, tmp_path / "m.onnx"), {"input": noise(2, 4, 6, 6)})
    (warning,) = report["warnings"]
    on_the_cpu = {name.split()[0] for name in launched(result) if name.endswith("on the CPU")}
    assert on_the_cpu == {"LRN", "Hardmax", "Cast"} and all(name in warning for name in on_the_cpu)


# For each: a graph with a node named "culprit", its constants, and the cause.
BEYOND_HELP = {
    "Resize": (
        """(float[1,1,8,8] x) => (float[1,1,4,4] y) <float[4] half = {1, 1, 0.5, 0.5}> {
            [culprit] y = Resize<mode="linear", antialias=1>(x, , half) }""",
        {},
        "antialiasing fails",
    ),
    "Conv": (
        "(float[1,2,3,3,3] x) => (float[1,2,3,3,3] y) { [culprit] y = Conv<group=2>(x, w) }",
        {"w": noise(2, 1, 1, 1, 1)},
        "three spatial axes",
    ),
    "BatchNormalization": (
        """(float[2,8,3] x) => (float[2,8,3] y, float[8] mean, float[8] variance) {
            [culprit] y, mean, variance = BatchNormalization<training_mode=1>(x, a, b, c, d) }""",
        {name: np.abs(noise(8, seed=seed)) for seed, name in enumerate("abcd")},
        "training fails",
    ),
    "MatMulNBits": (
        """(float[2,32] x) => (float[2,8] y) {
            [culprit] y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, w, scales, , groups) }""",
        {"w": np.arange(128, dtype="u1").reshape(8, 1, 16), "scales": noise(8), "groups": np.zeros(32, "i4")},
        "a list of groups fails",
    ),
    # With an output for its scores it is not spelled out.
    "MultiHeadAttention": (
        """(float[1,40,8] x) => (float[1,40,8] y, float[1,2,40,4] k, float[1,2,40,4] v, float[1,2,40,40] scores) {
            [culprit] y, k, v, scores = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x) }""",
        {},
        "flash attention",
    ),
}


@pytest.mark.parametrize("name", BEYOND_HELP)
def test_a_node_that_no_rewrite_helps_is_refused_and_a_split_gives_it_to_the_cpu(tmp_path, name):
    text, constants, cause = BEYOND_HELP[name]
    source, result = save(make_model(text, imports=CONTRIB, **constants), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    error = cleave("compile", source, "-o", result, "--target=webgpu", "--no-verify", status=1).stderr
    assert f'{name} "culprit"' in error and cause in error and "`cleave split --devices webgpu,cpu`" in error
    assert not result.exists()
    report = cleave_json("split", source, "-o", tmp_path / "plan.json", "--devices", "webgpu,cpu")
    (segment,) = report["segments"]
    assert segment["device"] == "cpu" and cause in segment["reasons"][0]


def test_a_wrong_node_that_is_kept_from_its_rewrite_is_refused(tmp_path):
    text = "(float[4,6] x) => (float[3,6] y) { [culprit] y = Slice(x, start, end, axis, step) }"
    source = save(make_model(text, **BACKWARDS), tmp_path / "m.onnx")
    arguments = ("compile", source, "-o", tmp_path / "out.onnx", "--target=webgpu", "--no-verify")
    error = cleave(*arguments, "--keep", "culprit", status=1).stderr
    assert 'Slice "culprit"' in error and "--keep" in error and "--place" in error
    cleave(*arguments)


def test_a_backward_slice_of_integers_is_right_since_the_cpu_takes_it(tmp_path):
    text = "(float[4,6] x) => (int32[3,6] y) { whole = Cast<to=6>(x)  y = Slice(whole, start, end, axis, step) }"
    source = save(make_model(text, **BACKWARDS), tmp_path / "m.onnx")
    result, report = compile_verified(source, {"x": 99 * noise(4, 6)})
    assert "Slice on the CPU" in launched(result) and "no kernel for Slice of i32" in report["warnings"][0]


@pytest.mark.parametrize(
    ("signature", "name", "operands"),
    [
        ("(float[4,6] x, int64[1] step) => (float[N,6] y)", "Slice", "start, end, axis, step"),
        ("(float16[4,6] x, int64[1] axis) => (float16[N,M] y)", "Slice", "start, end, axis, step"),
        ("(float[] x) => (float[] y)", "Slice", "start, end, axis, step"),
        ("(float[4,6] x, int64[1] axis) => (float[N,M] y)", "ReduceLogSumExp", "axis"),
    ],
    ids=["computed step", "computed axis", "unknown rank", "a sum that would overflow"],
)
def test_a_wrong_form_that_has_no_other_spelling_goes_to_the_cpu(tmp_path, signature, name, operands):
    given = {key: value for key, value in BACKWARDS.items() if key in signature}
    constants = {key: value for key, value in BACKWARDS.items() if key in operands and key not in given}
    text = f"{signature} {{ n = Neg(x)  y = {name}(n, {operands}) }}"
    source = save(make_model(text, **constants), tmp_path / "m.onnx")
    x = (9 * noise(4, 6) - 100).astype("f2" if "float16" in signature else "f4")
    result, report = compile_verified(source, {"x": x} | given)
    assert f"{name} on the CPU" in launched(result) and report["warnings"]
    # Once this fails, the spelling can go.
    options = ("--device", "webgpu", "--data", tmp_path / "inputs.npz")
    assert on_the_driver("compare", source, source, *options, status=3)["status"] == "differs"


def test_flags_of_different_ranks_are_joined_as_they_are(tmp_path):
    text = """(float[2,6] x) => (bool[1,1] y, bool[2,6] z) <float one = {1}> {
        n = Neg(x)  most = ReduceMax(n)  least = ReduceMin<keepdims=0>(n)
        a = Greater(most, one)  b = Less(least, one)  y = And(a, b)
        c = Less(n, one)  d = Less(x, one)  z = And(c, d) }"""
    result, report = compile_verified(save(make_model(text), tmp_path / "m.onnx"), {"x": 2 * noise(2, 6)})
    assert operators(result).count("And") == 2 and not report["warnings"]


def test_a_loop_reads_its_own_copy_of_a_constant_that_the_gpu_holds(tmp_path):
    text = """(float[N,8] x) => (float[N,8] y) <int64 trips = {2}, bool always = {1}, float step = {-0.75}> {
        moved = Add(x, step)
        y = Loop(trips, always, moved) <body = body (int64 i, bool go, float[N,8] last) => (bool on, float[N,8] next)
            <float low = {-0.75}> { on = Identity(go)  next = Clip(last, low) }> }"""
    result, _ = compile_verified(save(make_model(text), tmp_path / "m.onnx"), {"x": noise(4, 8)})
    (loop,) = (node for node in onnx.load(result).graph.node if node.op_type == "Loop")
    assert len(loop.attribute[0].g.initializer) == 1


@pytest.mark.parametrize("outputs", ["float[1,2,2,2] y", "float[1,2,2,2] y, int64[1,2,2,2] at"])
def test_a_pool_with_indices_runs(tmp_path, outputs):
    text = f"(float[1,2,4,4] x) => ({outputs}) {{ y, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }}"
    compile_verified(save(make_model(text), tmp_path / "m.onnx"), {"x": noise(1, 2, 4, 4)})


def test_an_exported_decoder_is_right_on_a_first_token(tmp_path):
    source = save(exported_decoder(), tmp_path / "source.onnx")
    compile_verified(source, decoder_feed(2, 40, 3, 2))


def test_a_tiny_epsilon_survives(tmp_path):
    text = (
        "(float[1,4,50] x) => (float[1,4,50] y) { y = GroupNormalization<num_groups=2, epsilon=1e-8>(x, gain, bias) }"
    )
    source = save(make_model(text, opset=21, gain=noise(4), bias=noise(4, seed=1)), tmp_path / "m.onnx")
    result, _ = compile_verified(source, {"x": noise(1, 4, 50) * np.float32(1e-4)})
    assert error_on_the_provider(source, result) < 1e-5


def test_a_tiny_epsilon_survives_in_a_source_of_fp16(tmp_path):
    text = "(float16[1,4,50] x) => (float16[1,4,50] y) { y = InstanceNormalization<epsilon=4e-7>(x, gain, bias) }"
    source = save(make_model(text, gain=np.float16(noise(4)), bias=np.zeros(4, "f2")), tmp_path / "m.onnx")
    result, _ = compile_verified(source, {"x": np.float16(noise(1, 4, 50) * 5e-4)})
    assert error_on_the_provider(source, source) > 0.1 > 2e-3 > error_on_the_provider(source, result)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"CLEAVE_WEBGPU_LIB": "/nowhere"}, "is not installed"),
        ({"VK_DRIVER_FILES": "/nowhere"}, "not run on WebGPU ("),
    ],
    ids=["no plugin", "no adapter"],
)
def test_without_the_provider_the_verdict_says_so(tmp_path, changes, reason):
    source = save(attention(), tmp_path / "source.onnx")
    arguments = ("compile", source, "-o", tmp_path / "result.onnx", "--target", "webgpu")
    environment = driver_environment() | changes
    verdict = json.loads(cleave(*arguments, "--json", env=environment).stdout)["verification"]
    assert verdict["status"] == "inconclusive" and reason in verdict["reason"]
    assert "gives the source's answers" in verdict["reason"]


def test_a_missing_plugin_is_an_error_that_names_its_package(tmp_path):
    source = save(attention(), tmp_path / "source.onnx")
    failure = cleave(
        "bench", source, "--device", "webgpu", status=1, env=os.environ | {"CLEAVE_WEBGPU_LIB": "/nowhere"}
    )
    assert "install onnxruntime-ep-webgpu" in failure.stderr + failure.stdout


def test_a_split_lowers_the_gpus_segment_for_it_and_runs_there(tmp_path):
    source, manifest = save(attention(), tmp_path / "source.onnx"), tmp_path / "out" / "plan.json"
    np.savez(tmp_path / "inputs.npz", x=noise(1, 40, 32))
    on_the_driver("split", source, "-o", manifest, "--devices", "webgpu,cpu")
    (segment,) = json.loads(manifest.read_text())["segments"]
    assert segment["device"] == "webgpu"
    assert any("MultiHeadAttention" in operators(file) for file in manifest.parent.glob("*.onnx"))
    cleave("run", manifest, "--data", tmp_path / "inputs.npz", "-o", tmp_path / "y.npy", env=driver_environment())
    assert_close([np.load(tmp_path / "y.npy")], run_model(source, {"x": noise(1, 40, 32)}))


def test_a_split_gives_the_cpu_what_would_fail_on_the_gpu(tmp_path):
    text = """(float[1,1,8,8] x) => (float[1,1,4,4] y) <float[4] half = {1, 1, 0.5, 0.5}> {
        c = Conv(x, w)  y = Resize<mode="linear", antialias=1>(c, , half) }"""
    source, manifest = save(make_model(text, w=noise(1, 1, 1, 1)), tmp_path / "source.onnx"), tmp_path / "plan.json"
    np.savez(tmp_path / "inputs.npz", x=noise(1, 1, 8, 8))
    assert "antialiasing fails" in cleave("split", source, "-o", manifest, "--devices", "webgpu,cpu").stdout
    cleave("run", manifest, "--data", tmp_path / "inputs.npz", "-o", tmp_path / "y.npy", env=driver_environment())
    assert_close([np.load(tmp_path / "y.npy")], run_model(source, {"x": noise(1, 1, 8, 8)}))


def test_a_folder_for_transformers_js_gets_its_names_and_its_config(tmp_path):
    source, result = tmp_path / "model", tmp_path / "out"
    (source / "onnx").mkdir(parents=True)
    stale = {"transformers.js_config": {"kv_cache_dtype": {"fp16": "float16", "q4f16": "float16"}}}
    (source / "config.json").write_text(json.dumps(stale))
    save(decoder(), source / "onnx/model.onnx")
    save(decoder(), source / "onnx/model_fp16.onnx", save_as_external_data=True, location="model_fp16.onnx_data")
    report = cleave_json("compile", source, "-o", result, "--target", "webgpu", "--precision", "fp16", "--no-verify")
    assert "model_fp16.onnx" in json.dumps(report)
    assert {path.name for path in (result / "onnx").iterdir()} == {"model.onnx", "model_fp16.onnx"}
    assert (result / "onnx/model.onnx").read_bytes() == (source / "onnx/model.onnx").read_bytes()
    assert onnx.load(result / "onnx/model_fp16.onnx").producer_name == "cleave"
    assert json.loads((result / "config.json").read_text())["transformers.js_config"] == {
        "kv_cache_dtype": {"fp16": "float32", "q4f16": "float16"},
        "use_external_data_format": {"model.onnx": 0, "model_fp16.onnx": 0},
        "device_config": {"webgpu": {"dtype": {"model": "fp16"}}},
    }


def test_the_other_models_and_devices_of_a_folder_keep_their_settings(tmp_path):
    source, result = tmp_path / "model", tmp_path / "out"
    (source / "onnx").mkdir(parents=True)
    stale = {"dtype": "q4", "device_config": {"webgpu": {"use_external_data_format": True}}}
    (source / "config.json").write_text(json.dumps({"transformers.js_config": stale}))
    for name in ("encoder", "decoder"):
        save(attention(), source / f"onnx/{name}.onnx")
    cleave("compile", source, "-o", result, "--target=webgpu", "--precision=fp16", "--part=encoder", "--no-verify")
    settings = json.loads((result / "config.json").read_text())["transformers.js_config"]
    assert settings["dtype"] == "q4"
    assert settings["device_config"]["webgpu"] == {
        "use_external_data_format": {"decoder.onnx": 0, "encoder.onnx": 0, "encoder_fp16.onnx": 0},
        "dtype": {"decoder": "q4", "encoder": "fp16"},
    }
