"""--precision int8, from the command line."""

import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image
from support import CLEAVE, DECODER, cleave, cleave_json, make_model, noise, operators, run_model, save

INT8 = ("--precision", "int8")
WIDTH = 128


def weights(rows, columns, seed=0):
    return noise(rows, columns, seed=seed) / np.float32(np.sqrt(rows))


def write_samples(folder, feeds):
    folder.mkdir()
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index:03}.npz", **feed)
    return folder


def rows(count, first_seed=0):
    return [{"x": noise(24, WIDTH, seed=first_seed + seed)} for seed in range(count)]


def error_on(feeds, source, result, kernels=True):
    expected = np.concatenate([run_model(source, feed)[0].ravel() for feed in feeds])
    actual = np.concatenate([run_model(result, feed, kernels=kernels)[0].ravel() for feed in feeds])
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def bits_of(report):
    return {re.search('"(.*)"', layer["node"])[1]: layer["bits"] for layer in report["quantisation"]["layers"]}


def named(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def residual_blocks(gains):
    """Each block adds its product, times its gain, to the stream. So its gain decides what its error costs."""
    nodes = "s0 = Tanh(x)"
    for i in range(len(gains)):
        nodes += f"  n{i} = Tanh(s{i})  p{i} = MatMul(n{i}, w{i})  s{i + 1} = Add(p{i}, s{i})"
    matrices = {f"w{i}": weights(WIDTH, WIDTH, i) * np.float32(gain) for i, gain in enumerate(gains)}
    return named(make_model(f"(float[N,{WIDTH}] x) => (float[N,{WIDTH}] s{len(gains)}) {{ {nodes} }}", **matrices))


def compile_int8(folder, model, feeds, *options):
    source, result = save(model, folder / "source.onnx"), folder / "result.onnx"
    samples = write_samples(folder / "samples", feeds)
    return cleave_json("compile", source, "-o", result, *INT8, "--data", samples, *options), source, result


def test_quarters_the_file_and_keeps_its_promise_on_other_inputs(tmp_path):
    report, source, result = compile_int8(tmp_path, residual_blocks([1] * 4), rows(8))
    quantisation, verdict = report["quantisation"], report["verification"]
    assert report["fused"] == {"LinearInt8": 4, "Elementwise": 3}
    assert (tmp_path / "result.onnx.data").stat().st_size < 0.3 * report["before"]["file_bytes"]
    assert (quantisation["calibrating_samples"], quantisation["held_out_samples"]) == (6, 2)
    assert verdict["status"] == "verified"
    assert quantisation["float_error"] < 1e-4
    assert quantisation["exact_layers"] == 4
    assert quantisation["exactness_error"] < 1e-5
    assert verdict["outputs"][0]["relative_l2"] == quantisation["error"]
    for kernels in (True, False):
        assert error_on(rows(4, 100), source, result, kernels) == pytest.approx(quantisation["error"], rel=0.1)
    assert 2e-3 < quantisation["error"] <= 0.02
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "result.onnx",
        "result.onnx.data",
        "samples",
        "source.onnx",
    ]


def test_the_layers_that_cost_the_most_error_stay_at_16_bits(tmp_path):
    model = residual_blocks([0.1, 0.1, 3, 0.1])
    report, source, result = compile_int8(tmp_path, model, rows(8), "--max-error", "0.004")
    assert list(bits_of(report).values()) == [8, 8, 16, 8]
    assert error_on(rows(8), source, result) <= 0.004
    errors = [point["error"] for point in report["quantisation"]["trade_off"]]
    assert errors == sorted(errors)
    assert errors[0] < 0.001 < 0.004 < errors[-1]


def test_a_limit_that_16_bits_pass_writes_nothing(tmp_path):
    source = save(residual_blocks([1]), tmp_path / "source.onnx")
    samples = write_samples(tmp_path / "samples", rows(2))
    message = cleave("compile", source, *INT8, "--data", samples, "--max-error", "1e-7", status=3).stderr
    assert "Raise --max-error" in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["samples", "source.onnx"]


def test_the_check_does_not_change_the_file(tmp_path):
    _, source, result = compile_int8(tmp_path, residual_blocks([0.1, 3, 1]), rows(4), "--max-error", "0.006")
    again = tmp_path / "again" / "result.onnx"
    again.parent.mkdir()
    options = ("--data", tmp_path / "samples", "--max-error", "0.006", "--no-verify")
    assert "quality: relative error" in cleave("compile", source, "-o", again, *INT8, *options).stdout
    assert again.read_bytes() == result.read_bytes()


def test_a_huge_channel_with_a_huge_mean_costs_little(tmp_path):
    w = weights(WIDTH, WIDTH)
    w[5] /= 300
    spread = np.ones(WIDTH, np.float32)
    spread[5] = 300
    feeds = [{"x": (feed["x"] + 3) * spread} for feed in rows(8)]
    model = make_model(f"(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ y = MatMul(x, w) }}", w=w)
    report, source, result = compile_int8(tmp_path, model, feeds)
    assert report["fused"] == {"LinearInt8": 1}
    assert error_on(feeds, source, result) < 0.01


def test_a_smooth_picture_costs_no_more_than_noise(tmp_path):
    """Edge filters ignore a patch's brightness, which a plain Hadamard transform would gather into one huge number."""
    filters = noise(32, 3, 8, 8)
    filters -= filters.mean(axis=(1, 2, 3), keepdims=True)
    model = make_model("(float[1,3,64,64] x) => (float[1,32,8,8] y) { y = Conv<strides=[8,8]>(x, w) }", w=filters)
    shades = [noise(1, 1, 8, 8, seed=seed).repeat(8, 2).repeat(8, 3) for seed in range(4)]
    feeds = [{"x": shade + noise(1, 3, 64, 64, seed=seed) / 2} for seed, shade in enumerate(shades)]
    report, *_ = compile_int8(tmp_path, model, feeds, "--max-error", "1")
    assert report["fused"] == {"ConvolutionInt8": 1, "Transpose": 2}
    # Both operands are then like noise that peaks at three deviations, and the filters see only the picture's grain.
    rounding = 3 / 127 / np.sqrt(12)
    assert report["quantisation"]["error"] < np.sqrt(2) * rounding * np.hypot(1, 0.5) / 0.5


def test_convolutions_with_norms_and_attention(tmp_path):
    samples = write_samples(tmp_path / "samples", [{"latent": noise(1, 4, 8, 8, seed=seed)} for seed in range(4)])
    result, page = tmp_path / "result.onnx", tmp_path / "report.html"
    report = cleave_json("compile", DECODER, "-o", result, *INT8, "--data", samples, "--report", page)
    assert report["fused"]["ConvolutionInt8"] > 0
    assert error_on([{"latent": noise(1, 4, 8, 8, seed=9)}], DECODER, result) < 0.025
    assert "Precision of each layer" in page.read_text()
    assert "<polyline" in page.read_text()


def test_embeddings_get_8_bits(tmp_path):
    model = make_model("(int64[B,T] ids) => (float[B,T,64] y) { y = Gather(table, ids) }", table=noise(2000, 64))
    feeds = [{"ids": np.arange(seed, 2000, 50).reshape(2, 20)} for seed in range(4)]
    report, source, result = compile_int8(tmp_path, model, feeds)
    assert report["after"]["file_bytes"] < 0.3 * report["before"]["file_bytes"]
    assert error_on([{"ids": np.arange(-2000, 0).reshape(1, -1)}], source, result) < 0.006
    assert run_model(result, {"ids": np.zeros((2, 0), np.int64)})[0].shape == (2, 0, 64)


def test_a_layer_that_decides_a_size_stays_in_float32(tmp_path):
    text = f"""(float[N,{WIDTH}] x) => (float[M] y) {{
        t = Tanh(x)  lengths = MatMul(t, a)  long = Abs(lengths)  whole = Ceil(long)
        total = ReduceSum<keepdims=0>(whole)  steps = Range(zero, total, one)
        sound = MatMul(t, b)  loud = Abs(sound)  level = ReduceMean<keepdims=0>(loud)  y = Mul(steps, level) }}"""
    constants = {"a": weights(WIDTH, 32), "b": weights(WIDTH, 64), "zero": np.float32(0), "one": np.float32(1)}
    report, source, _ = compile_int8(tmp_path, named(make_model(text, **constants)), rows(4))
    assert sorted(bits_of(report).values()) == [8, 32]
    assert "it decides the size of a tensor" in [layer["reason"] for layer in report["quantisation"]["layers"]]
    fast = cleave_json("compile", source, "-o", tmp_path / "fast.onnx", "--precision", "fast")
    assert (fast["fused"]["Linear"], fast["fused"]["LinearInt16"]) == (1, 1)


def test_a_branch_that_the_samples_miss_is_not_quantised(tmp_path):
    branch = "{0} () => (float[N,128] {0}_y) {{ {0}_y = MatMul(t, {0}_w) }}"
    text = f"""(float[N,{WIDTH}] x, bool c) => (float[N,{WIDTH}] y) {{
        t = Tanh(x)  y = If<then_branch = {branch.format("taken")}, else_branch = {branch.format("missed")}>(c) }}"""
    model = make_model(text, taken_w=weights(WIDTH, WIDTH), missed_w=weights(WIDTH, WIDTH, 1))
    report, *_ = compile_int8(tmp_path, model, [feed | {"c": np.array(True)} for feed in rows(4)])
    assert bits_of(report) == {"taken_y": 8, "missed_y": 16}


def test_a_model_that_draws_noise_is_measured_with_the_same_noise(tmp_path):
    text = f"""(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{
        n = RandomNormalLike(x)  s = Add(x, n)  t = Tanh(s)  y = MatMul(t, w) }}"""
    report, _, result = compile_int8(tmp_path, make_model(text, w=weights(WIDTH, WIDTH)), rows(4))
    assert "RandomNormalLike" in operators(result)
    assert report["fused"] == {"Elementwise": 1, "LinearInt8": 1}
    assert 2e-3 < report["quantisation"]["error"] < 0.02


def test_a_layer_that_meets_an_infinity_is_not_quantised(tmp_path):
    feeds = rows(4)
    feeds[1]["x"][3, 3] = np.inf
    model = make_model(f"(float[N,{WIDTH}] x) => (float[N,64] y) {{ y = MatMul(x, w) }}", w=weights(WIDTH, 64))
    report, *_ = compile_int8(tmp_path, model, feeds)
    assert "infinite or NaN" in report["quantisation"]["layers"][0]["reason"]
    assert "narrowed no layer" in report["warnings"][0]


def test_keep_fp32_exempts_a_layer(tmp_path):
    report, *_ = compile_int8(tmp_path, residual_blocks([1, 1]), rows(2), "--keep-fp32", "p1")
    assert report["fused"] == {"Linear": 1, "LinearInt8": 1, "Elementwise": 1}


def test_one_sample_serves_with_a_warning(tmp_path):
    source = save(residual_blocks([1]), tmp_path / "source.onnx")
    np.savez(tmp_path / "x.npz", **rows(1)[0])
    assert "the one sample that calibrated" in cleave("compile", source, *INT8, "--data", tmp_path / "x.npz").stderr


def test_pictures_in_subfolders_among_other_files(tmp_path):
    text = "(float[1,3,32,32] x) => (float[1,32,8,8] y) { y = Conv<strides=[4,4]>(x, w) }"
    source = save(make_model(text, w=noise(32, 3, 4, 4)), tmp_path / "source.onnx")
    for seed, name in enumerate(["cats/a.JPG", "cats/b.png", "dogs/c.jpeg", "dogs/d.png"]):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / name)
    for name in ("labels.txt", "Thumbs.db", "cats/._a.JPG", ".DS_Store"):
        (tmp_path / "photos" / name).write_text("no picture")
    quantisation = cleave_json("compile", source, *INT8, "--data", tmp_path / "photos")["quantisation"]
    assert (quantisation["calibrating_samples"], quantisation["held_out_samples"]) == (3, 1)


def test_a_decoders_samples_need_only_their_tokens(tmp_path):
    text = """(int64[B,T] input_ids, int64[B,T] position_ids, float[B,P,64] past_key)
            => (float[B,L,64] y, float[B,L,64] present_key) {
        words = Gather(table, input_ids)  places = Gather(table, position_ids)  new = Add(words, places)
        present_key = Concat<axis=1>(past_key, new)  y = MatMul(present_key, w) }"""
    model = make_model(text, table=noise(50, 64), w=weights(64, 64))
    report, *_ = compile_int8(tmp_path, model, [{"input_ids": np.arange(seed, 40)[None]} for seed in range(3)])
    assert report["fused"] == {"LinearInt8": 1}


def test_memory_does_not_grow_with_the_samples(tmp_path):
    source = save(residual_blocks([1]), tmp_path / "source.onnx")
    np.savez(tmp_path / "sample.npz", x=noise(2048, WIDTH))

    def peak_kilobytes(count):
        folder = tmp_path / str(count)
        folder.mkdir()
        for index in range(count):
            (folder / f"{index}.npz").symlink_to(tmp_path / "sample.npz")
        child = subprocess.Popen([CLEAVE, "compile", source, *INT8, "--data", folder, "--no-verify", "--quiet"])
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        assert status == 0
        return usage.ru_maxrss

    # Each sample is a megabyte, and so is each result.
    assert peak_kilobytes(300) < peak_kilobytes(64) + 30_000


def test_compare_holds_the_result_to_its_own_limit(tmp_path):
    _, source, result = compile_int8(tmp_path, residual_blocks([1, 1]), rows(4))
    verdict = cleave_json("compare", source, result, "--data", tmp_path / "samples")
    assert (verdict["runs"], verdict["outputs"][0]["tolerance"]) == (4, 0.02)
    other = save(residual_blocks([1, 1.2]), tmp_path / "other.onnx")
    cleave("compare", other, result, "--data", tmp_path / "samples", status=3)
    assert "--data" in cleave("compare", source, result, status=4).stdout


def test_a_result_compiles_again_only_for_other_targets(tmp_path):
    _, _, result = compile_int8(tmp_path, residual_blocks([1]), rows(2))
    assert "int8 already" in cleave("compile", result, status=1).stderr
    cleave("compile", result, "-o", tmp_path / "plain.onnx", "--target", "onnx")
    assert not onnx.load(tmp_path / "plain.onnx").functions


def test_each_part_of_a_pipeline_has_its_own_samples(tmp_path):
    (tmp_path / "pipeline" / "unet").mkdir(parents=True)
    (tmp_path / "pipeline" / "model_index.json").write_text("{}")
    save(residual_blocks([1]), tmp_path / "pipeline" / "unet" / "model.onnx")
    (tmp_path / "data").mkdir()
    command = ("compile", tmp_path / "pipeline", *INT8, "--data", tmp_path / "data")
    assert "unet.npz" in cleave(*command, status=2).stderr
    write_samples(tmp_path / "data" / "unet", rows(4))
    assert cleave_json(*command)["models"][0]["quantisation"]["held_out_samples"] == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (INT8, "--precision fast"),
        (("--max-error", "0.1"), "--max-error is not for"),
        ((*INT8, "--data", ".", "--max-error", "0"), "above 0"),
        ((*INT8, "--data", ".", "--max-error", "nan"), "above 0"),
        (("--precision", "int4", "--max-error", "1"), "measured on --data"),
        ((*INT8, "--data", ".", "--target", "onnx"), "int8 is for cpu"),
        ((*INT8, "--data", ".", "--expect", "y.npz"), "one sample"),
    ],
)
def test_wrong_usage(tmp_path, options, words):
    assert words in cleave("compile", DECODER, "-o", tmp_path / "out.onnx", *options, status=2).stderr


def test_bad_samples_are_named(tmp_path):
    source = save(residual_blocks([1]), tmp_path / "source.onnx")
    samples = write_samples(tmp_path / "samples", [*rows(6), {"x": noise(3, 5)}])
    assert "006.npz" in cleave("compile", source, *INT8, "--data", samples, status=1).stderr
    (samples / "006.npz").write_bytes(b"PK")
    assert "006.npz" in cleave("compile", source, *INT8, "--data", samples, status=1).stderr
    shutil.rmtree(samples)
    samples.mkdir()
    assert "holds no samples" in cleave("compile", source, *INT8, "--data", samples, status=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["samples", "source.onnx"]


def test_a_folder_of_samples_serves_the_other_precisions(tmp_path):
    """Only the last of many samples would overflow float16."""
    text = f"(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ y = MatMul(x, w) }}"
    source = save(make_model(text, w=weights(WIDTH, WIDTH)), tmp_path / "source.onnx")
    samples = write_samples(tmp_path / "samples", [*rows(10), {"x": rows(1)[0]["x"] * 1e5}])
    sets = cleave_json("compile", source, "--data", samples)["verification"]["input_sets"]
    assert [each["given"] for each in sets[:5]] == [True] * 4 + [False]
    report = cleave_json("compile", source, "--data", samples, "--target", "onnx", "--precision", "fp16")
    assert "overflow" in report["kept_fp32"][0]["reason"]


def bottleneck():
    text = """(float[N,128,H,W] x) => (float[N,128,H,W] y) {
        t = Tanh(x)  a = Conv(t, narrow)  ra = Relu(a)  b = Conv<pads=[1,1,1,1]>(ra, window)  rb = Relu(b)
        c = Conv(rb, wide)  y = Add(c, t) }"""
    shapes = {"narrow": (64, 128, 1, 1), "window": (64, 64, 3, 3), "wide": (128, 64, 1, 1)}
    filters = {name: noise(*shape) / np.float32(np.sqrt(np.prod(shape[1:]))) for name, shape in shapes.items()}
    return named(make_model(text, **filters))


def test_convolutions_pass_bytes_and_clip_nothing(tmp_path):
    feeds = [{"x": noise(1, 128, 6, 7, seed=seed) / 8} for seed in range(4)]
    report, source, result = compile_int8(tmp_path, bottleneck(), feeds)
    assert [name for name in operators(result) if "Conv" in name] == [
        "ConvolutionToBytes",
        "ConvolutionBetweenBytes",
        "ConvolutionFromBytes",
    ]
    assert report["quantisation"]["exact_layers"] == 3
    louder = [{"x": noise(2, 128, 9, 5) * 8}]
    for kernels in (True, False):
        assert error_on(louder, source, result, kernels) < 0.02


def test_a_convolution_that_stays_wide_gets_floats(tmp_path):
    feeds = [{"x": noise(1, 128, 6, 7, seed=seed)} for seed in range(4)]
    _, _, result = compile_int8(tmp_path, bottleneck(), feeds, "--keep-fp32", "^c$")
    assert [name for name in operators(result) if "Conv" in name] == [
        "ConvolutionToBytes",
        "ConvolutionFromBytes",
        "Convolution",
    ]


@pytest.mark.parametrize(("channels", "bits"), [(32, 16), (64, 8)])
def test_a_narrow_convolution_of_a_long_signal_is_faster_in_16_bits(tmp_path, channels, bits):
    text = f"(float[1,{channels},T] x) => (float[1,{channels},T] y) {{ t = Tanh(x)  y = Conv<pads=[2,2]>(t, w) }}"
    model = named(make_model(text, w=noise(channels, channels, 5) / 16))
    report, _, _ = compile_int8(tmp_path, model, [{"x": noise(1, channels, 2000, seed=seed)} for seed in range(2)])
    assert list(bits_of(report).values()) == [bits]


def self_attention(heads=2, has_own_queries=False):
    """The keys have a mean that is thirty times their spread."""
    step, queries, tokens = (f", float[B,S,{WIDTH}] step", "step", "S") if has_own_queries else ("", "x", "T")
    text = f"""(float[B,T,{WIDTH}] x{step}) => (float[B,{tokens},{WIDTH}] y)
        <int64[4] heads = {{0, 0, {heads}, -1}}, int64[3] merged = {{0, 0, {WIDTH}}}, float scale = {{0.125}}> {{
        t = Tanh(x)  u = Tanh({queries})  q = MatMul(u, wq)  q4 = Reshape(q, heads)  qt = Transpose<perm=[0,2,1,3]>(q4)
        k = MatMul(t, wk)  kb = Add(k, mean)  k4 = Reshape(kb, heads)  kt = Transpose<perm=[0,2,3,1]>(k4)
        v = MatMul(t, wv)  v4 = Reshape(v, heads)  vt = Transpose<perm=[0,2,1,3]>(v4)
        s = MatMul(qt, kt)  scaled = Mul(s, scale)  shares = Softmax(scaled)  mixed = MatMul(shares, vt)
        back = Transpose<perm=[0,2,1,3]>(mixed)  y = Reshape(back, merged) }}"""
    matrices = {name: weights(WIDTH, WIDTH, seed) for seed, name in enumerate(("wq", "wk", "wv"))}
    return named(make_model(text, mean=noise(WIDTH) * 20, **matrices))


@pytest.mark.parametrize(
    ("tokens", "heads", "reason"), [(600, 2, None), (40, 2, "faster in 16 bits"), (600, 4, "no multiple of 64")]
)
def test_attention_multiplies_bytes_where_that_pays(tmp_path, tokens, heads, reason):
    feeds = [{"x": noise(1, tokens, WIDTH, seed=seed)} for seed in range(4)]
    report, source, result = compile_int8(tmp_path, self_attention(heads), feeds)
    (layer,) = (layer for layer in report["quantisation"]["layers"] if "Attention" in layer["node"])
    assert ("AttentionInt8" in operators(result)) == (reason is None)
    assert layer["bits"] == 8 if reason is None else reason in layer["reason"]
    for kernels in (True, False):
        assert error_on([{"x": noise(2, 70, WIDTH, seed=9)}], source, result, kernels) < 0.02


def test_attention_that_may_generate_a_token_at_a_time_stays_at_16_bits(tmp_path):
    feeds = [{"x": noise(1, 600, WIDTH, seed=seed), "step": noise(1, 600, WIDTH, seed=9)} for seed in range(4)]
    report, _, _ = compile_int8(tmp_path, self_attention(has_own_queries=True), feeds)
    (layer,) = (layer for layer in report["quantisation"]["layers"] if "Attention" in layer["node"])
    assert "few queries for many keys" in layer["reason"]
