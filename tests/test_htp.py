"""`cleave split` on the HTP's simulator, which never falls back to the CPU."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import CLEAVE, cleave, cleave_json, make_model, noise, operators, run_model, save

qnn = pytest.importorskip("onnxruntime_qnn")

EMBEDDING = """(float[1] t, float[64,128] x) => (float[64,128] y) {
    [angles] a = Mul(t, frequencies)  [sine] s = Sin(a)  [first] h = MatMul(x, w)
    [mix] m = Add(h, s)  [second] y = MatMul(m, w)
}"""


def prepare(folder, text, feed, opset=18, **constants):
    """Returns the arguments that split the model with these inputs."""
    np.savez(folder / "in.npz", **feed)
    model = save(make_model(text, opset, **constants), folder / "model.onnx")
    return "split", model, "-o", folder / "parts.json", "--data", folder / "in.npz"


@pytest.fixture
def embedding(tmp_path):
    feed = {"t": np.float32([901]), "x": noise(64, 128)}
    return prepare(
        tmp_path, EMBEDDING, feed, frequencies=np.geomspace(1, 1e-4, 128, dtype="f4"), w=noise(128, 128) / 11
    )


def db_of_manifest(folder):
    """Measured apart from the planner: the runner's outputs against a stock runtime's."""
    cleave("run", folder / "parts.json", "--data", folder / "in.npz", "-o", folder / "out.npz")
    expected = run_model(folder / "model.onnx", dict(np.load(folder / "in.npz")))
    pairs = zip(expected, np.load(folder / "out.npz").values(), strict=True)
    errors = [np.linalg.norm(np.float64(want - got)) / np.linalg.norm(np.float64(want)) for want, got in pairs]
    return -20 * np.log10(max(*errors, 1e-10))


def devices(report):
    return [segment["device"] for segment in report["segments"]]


NOISY = """(float[64,128] x) => (float[64,128] y) {
    h = MatMul(x, w)  n = RandomNormalLike(h)  s = Add(h, n)  y = MatMul(s, w)
}"""


@pytest.mark.parametrize("options", [None, (), ("--precision", "w8a16")], ids=["made up", "given", "w8a16"])
def test_random_numbers_are_drawn_on_the_cpu_and_fixed_only_for_the_proof(tmp_path, options):
    arguments = prepare(tmp_path, NOISY, {"x": noise(64, 128)}, w=noise(128, 128) / 11)
    report = cleave_json(*(arguments[:-2] if options is None else arguments + options))
    assert devices(report) == ["htp", "cpu", "htp"] and report["simulator_runs"] > 0
    assert 35 < report["db"] < 80
    assert "RandomNormalLike" in operators(tmp_path / "parts.s1.cpu.onnx")
    # The noise is as strong as the signal, and two draws differ by twice its power.
    assert db_of_manifest(tmp_path) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("statement", ["GlobalLpPool(x)", "Bernoulli(x)", "RandomUniformLike(x)"])
def test_the_opset_stays_where_the_runtime_has_a_kernel(tmp_path, statement):
    source = save(make_model(f"(float[1,2,3,3] x) => (float[1,2,H,W] y) {{ y = {statement} }}"), tmp_path / "m.onnx")
    report = cleave_json("compile", source, "-o", tmp_path / "out.onnx", "--target", "htp")
    assert report["after"]["opset"] == 21 and "does not get opset 23" in report["warnings"][0]
    run_model(tmp_path / "out.onnx", {"x": np.abs(noise(1, 2, 3, 3)) / 9})


def test_a_time_embedding_moves_to_the_cpu_in_three_runs(embedding, tmp_path):
    report = cleave_json(*embedding)
    assert devices(report) == ["cpu", "htp"]
    assert operators(tmp_path / "parts.s0.cpu.onnx") == ["Mul", "Sin"]
    assert "accuracy" in report["segments"][0]["reasons"][0]
    assert report["simulator_runs"] == 3
    # Far below fp32, which the simulator would compute in if the chip were not passed on.
    assert 60 < report["db"] < 80
    assert db_of_manifest(tmp_path) == pytest.approx(report["db"], abs=0.1)

    comparison = "compare", tmp_path / "model.onnx", tmp_path / "parts.json", "--data", tmp_path / "in.npz"
    assert cleave_json(*comparison)["status"] == "verified"
    cleave(*comparison, "--tolerance", "1e-5", status=3)
    assert cleave_json("bench", tmp_path / "parts.json", "--seconds", 0.01)["models"][0]["runs"] >= 3


def test_an_accuracy_out_of_reach_shows_the_trade_off(embedding, tmp_path):
    assert "work on the HTP" in cleave(*embedding, "--min-db", 100, status=3).stderr
    assert not list(tmp_path.glob("parts*"))


def test_contexts_are_written_hashed_and_run(embedding, tmp_path):
    report = cleave_json(*embedding, "--contexts", "--place", "angles|sine=cpu")
    context = tmp_path / json.loads((tmp_path / "parts.json").read_text())["segments"][1]["context"]["file"]
    assert operators(context) == ["EPContext"]
    assert db_of_manifest(tmp_path) == pytest.approx(report["db"], abs=0.1)
    context.write_bytes(context.read_bytes().replace(b"\0\0\0\0", b"\0\0\0\1", 1))
    assert "hash" in cleave("run", tmp_path / "parts.json", "--data", tmp_path / "in.npz", status=1).stderr


def test_a_missed_deadline_moves_the_work(embedding):
    report = cleave_json(*embedding, "--deadline", 0.001)
    assert devices(report) == ["cpu"]
    assert "gave no answer" in " ".join(report["segments"][0]["reasons"])


def test_any_provider_plugin_is_a_device(embedding, tmp_path):
    provider = "--provider", f"npu={Path(qnn.get_library_path())},backend_type=htp,soc_model=69"
    assert devices(cleave_json(*embedding, *provider, "--devices", "npu,cpu", "--place", "angles|sine=cpu")) == [
        "cpu",
        "npu",
    ]
    comparison = "compare", tmp_path / "model.onnx", tmp_path / "parts.json", "--data", tmp_path / "in.npz"
    assert 1e-5 < cleave_json(*comparison, *provider, "--tolerance", 0.01)["outputs"][0]["relative_l2"] < 1e-2
    assert "--device npu=cpu" in cleave(*comparison, status=1).stderr


def test_forms_that_come_out_wrong_are_respelled_and_stay(tmp_path):
    floor = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    text = f"""(float[1,8,8,8] x) => (float[1,8,4,4] a, float[1,8,12,12] b, float[1,8,10,10] c, float[1,8,10,10] d,
                                      float[1,8,4,4] e, float[1,8,11,11] f) {{
        a = Resize(x, , half)  b = Resize(x, , more)  c = Resize<{floor}>(x, , odd)  d = Resize<mode="linear">(x, , odd)
        e = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)  f = Pad<mode="edge">(x, pads) }}"""
    scales = {name: np.float32([1, 1, scale, scale]) for name, scale in {"half": 0.5, "more": 1.5, "odd": 1.3}.items()}
    report = cleave_json(
        *prepare(tmp_path, text, {"x": noise(1, 8, 8, 8)}, pads=np.array([0, 0, 1, 2, 0, 0, 2, 1]), **scales)
    )
    assert (devices(report), report["simulator_runs"]) == (["htp"], 1)
    assert db_of_manifest(tmp_path) > 58


def test_wide_integers_stay_on_the_cpu_and_indices_do_not(tmp_path):
    text = """(int64[4] n, int64[4] ids) => (int64[4] wide, float[4,64] y) {
        wide = Mul(n, n)  rows = Gather(w, ids)  y = MatMul(rows, w) }"""
    feed = {"n": np.array([3, 70_000, -90_000, 2**31]), "ids": np.array([5, 0, 63, 9])}
    cleave(*prepare(tmp_path, text, feed, w=noise(64, 64)))
    assert [operators(path) for path in tmp_path.glob("parts.s*.cpu.onnx")] == [["Mul"]]
    assert db_of_manifest(tmp_path) > 60


def test_empty_tensors_never_reach_the_compiler(tmp_path):
    text = """(float[0,8] cache, float[4,8] x) => (float[0,8] nothing, float[4,8] y) {
        nothing = Relu(cache)  all = Concat<axis=0>(cache, x)  y = MatMul(all, w) }"""
    feed = {"cache": noise(0, 8), "x": noise(4, 8)}
    report = cleave_json(*prepare(tmp_path, text, feed, w=noise(8, 8)))
    assert "htp" in devices(report)
    assert report["db"] > 60
    cleave("compare", tmp_path / "model.onnx", tmp_path / "parts.json")


def test_a_row_too_long_for_the_chip_is_found_by_bisection(tmp_path):
    text = """(float[1,2097152] row, float[128,128] x) => (float[1,2097152] odds, float[128,128] y) {
        odds = Softmax(row)  y = MatMul(x, x) }"""
    report = cleave_json(*prepare(tmp_path, text, {"row": noise(1, 2097152), "x": noise(128, 128)}), "--vtcm", 2)
    reasons = {segment["device"]: segment["reasons"] for segment in report["segments"]}
    assert reasons == {"htp": ["the preferred device"], "cpu": ['the htp has too little memory for it: Softmax "odds"']}
    assert db_of_manifest(tmp_path) > 45


def test_a_dilation_that_stalls_the_compiler_is_left_to_the_cpu(tmp_path):
    text = "(float[1,256,128,128] x) => (float[1,4,56,56] y) { y = Conv<dilations=[36,36]>(x, w) }"
    model = save(make_model(text, w=noise(4, 256, 3, 3)), tmp_path / "model.onnx")
    assert "stalls" in cleave_json("split", model, "--no-verify")["segments"][0]["reasons"][0]


def test_norms_and_einsums_keep_their_accuracy_in_one_segment(tmp_path):
    text = """(float[1,8,16,4] x, float[1,16,4] k) => (float[1,8,4,4] y) {
        sq = Mul(x, x)  mean = ReduceMean(sq, axes)  sum = Add(mean, eps)  root = Sqrt(sum)  unit = Div(x, root)
        soft = Gelu(unit)  y = Einsum<equation="bhkn,bkv->bhvn">(soft, k) }"""
    feed = {"x": noise(1, 8, 16, 4) * 3000, "k": noise(1, 16, 4)}
    report = cleave_json(*prepare(tmp_path, text, feed, 20, axes=np.array([1]), eps=np.float32(1e-6)))
    assert devices(report) == ["htp"]
    assert db_of_manifest(tmp_path) > 58


def test_the_target_alone_rewrites_and_lists_what_is_left(tmp_path):
    model = save(make_model("(float[4,8] x) => (float[4,8] y) { e = Erf(x)  y = Cosh(e) }"), tmp_path / "model.onnx")
    assert "the HTP has no Cosh" in cleave("compile", model, "-o", tmp_path / "out.onnx", "--target", "htp").stderr
    assert "Erf" not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


def test_a_missing_worker_is_not_blamed_on_the_model(tmp_path):
    source = save(make_model("(float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }"), tmp_path / "model.onnx")
    libraries = shutil.copytree(CLEAVE.parent.parent / "lib", tmp_path / "lib", symlinks=True)
    failure = cleave("split", source, status=1, env=os.environ | {"LD_LIBRARY_PATH": str(libraries)}).stderr
    assert f"cannot start {tmp_path}/libexec/cleave-worker" in failure
