"""The commands, as a user runs them."""

import io
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from support import (
    DECODER,
    assert_close,
    cleave,
    cleave_json,
    kernels_path,
    make_model,
    noise,
    operators,
    run_model,
    save,
)

LATENT = {"latent": noise(2, 4, 5, 7)}


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    path = tmp_path_factory.mktemp("fast") / "fast.onnx"
    cleave("compile", DECODER, "-o", path)
    return path


def scaled(tmp_path, name, factor):
    model = make_model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, k) }", k=np.array(factor, np.float32))
    return save(model, tmp_path / name)


def test_compile_prints_its_table_and_how_to_load_the_kernels(tmp_path):
    shutil.copy(DECODER, tmp_path)
    text = cleave("compile", tmp_path / "decoder.onnx").stdout
    assert (tmp_path / "decoder.cleave.onnx").exists()
    for part in ("before", "after", "7 group-norm", "verified on 3 input sets, all made up", "--target onnx"):
        assert part in text
    assert f'register_custom_ops_library("{kernels_path()}")' in text


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("kernels", [False, True])
def test_the_result_runs_in_a_stock_runtime(fast, optimise, kernels):
    assert_close(run_model(fast, LATENT, optimise, kernels), run_model(DECODER, LATENT), 1e-4)


def test_the_result_is_valid_onnx(fast):
    onnx.checker.check_model(fast, full_check=True)


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_a_compiled_model_compiles_again(fast, tmp_path, target):
    cleave("compile", fast, "-o", tmp_path / "again.onnx", "--target", target)
    assert_close(run_model(tmp_path / "again.onnx", LATENT), run_model(DECODER, LATENT), 1e-4)
    if target == "onnx":
        assert {node.domain for node in onnx.load(tmp_path / "again.onnx").graph.node} == {""}


def test_quiet_prints_nothing(tmp_path):
    result = cleave("compile", DECODER, "-o", tmp_path / "out.onnx", "--quiet")
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize(
    "store",
    [
        lambda path, x: np.savez(path, latent=x),
        lambda path, x: np.savez(path, x),
        lambda path, x: np.savez_compressed(path, latent=x.astype(np.float64)),
        lambda path, x: np.savez(path, latent=np.asfortranarray(x)),
        lambda path, x: np.savez(path, latent=x.astype(">f4")),
    ],
)
def test_run_reads_arrays_however_they_are_stored(fast, tmp_path, store):
    store(tmp_path / "in.npz", LATENT["latent"])
    text = cleave("run", fast, "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz").stdout
    assert "f32[2,3,20,28]" in text
    assert_close([np.load(tmp_path / "out.npz")["image"]], run_model(DECODER, LATENT), 1e-4)


def test_run_keeps_output_names_types_and_scalars(tmp_path):
    model = make_model(
        "(int64[3] x) => (int64 total, bool[3] b) { total = ReduceSum<keepdims=0>(x) b = Less(x, total)}"
    )
    model.graph.node[1].output[0] = model.graph.output[1].name = "/block/é"
    np.savez(tmp_path / "in.npz", x=np.array([-4, 9, 1], np.int32))
    cleave("run", save(model, tmp_path / "m.onnx"), "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert zipfile.ZipFile(io.BytesIO((tmp_path / "out.npz").read_bytes())).testzip() is None
    outputs = np.load(tmp_path / "out.npz")
    assert (outputs["total"].shape, outputs["total"].dtype, outputs["total"].item()) == ((), np.int64, 6)
    assert outputs["/block/é"].tolist() == [True, False, True]


def test_compare_measures_the_error(tmp_path):
    first, second = scaled(tmp_path, "a.onnx", 2), scaled(tmp_path, "b.onnx", 2.02)
    assert cleave_json("compare", first, first)["status"] == "verified"
    verdict = cleave_json("compare", first, second, status=3)
    assert verdict["status"] == "differs"
    assert verdict["outputs"][0]["relative_l2"] == pytest.approx(0.01, rel=1e-3)
    cleave("compare", first, second, "--tolerance", 0.02)
    assert "different inputs" in cleave("compare", first, DECODER, status=1).stderr


def test_bench_times_each_model_and_operator(fast):
    report = cleave_json("bench", DECODER, fast, "--dim", "height=6,width=9", "--seconds", 0.05, "--threads", 1)
    assert report["inputs"] == [{"name": "latent", "type": "f32[1,4,6,9]"}]
    baseline, ours = report["models"]
    assert baseline["speedup"] == 1
    assert ours["speedup"] == pytest.approx(baseline["median_ms"] / ours["median_ms"])
    assert ours["runs"] >= 3
    assert 0 < ours["min_ms"] <= ours["median_ms"] <= ours["p90_ms"]
    assert {entry["name"]: entry["count"] for entry in baseline["operators"]}["Conv"] == 12


def test_inspect_counts_parameters_and_flops(tmp_path):
    text = "(float[N,3,H,8] x) => (float[N,5,H,8] y) { y = Conv<pads=[1,1,1,1]>(x, w, b) }"
    source = save(make_model(text, w=noise(5, 3, 3, 3), b=noise(5)), tmp_path / "m.onnx")
    (info,) = cleave_json("inspect", source, "--dim", "H=4")["models"]
    assert info["outputs"] == [{"name": "y", "type": "f32[N,5,4,8]"}]
    assert (info["parameters"], info["flops"]) == (140, 2 * 135 * 32)
    assert "--dim H=N" in cleave("inspect", source, DECODER).stdout.splitlines()[-1]


def test_info(tmp_path):
    info = cleave_json("info")
    assert info["kernels_path"] == kernels_path()
    assert "CPUExecutionProvider" in info["devices"]
    assert "fuse-group-norm" in [rule["name"] for rule in cleave_json("info", "--rules")["rules"]]
    assert "CLEAVE_ORT_LIB" in cleave("info", status=1, env={"CLEAVE_ORT_LIB": str(tmp_path / "absent.so")}).stderr


def test_explain_disable_keep_and_print_after(tmp_path):
    text = """(float[1,4,3,3] x) => (float[1,4,3,3] y, float[1,2,18] normed) {
        same = Identity(x)
        grouped = Reshape(same, groups)
        normed = InstanceNormalization(grouped, scale, bias)
        y = Reshape(normed, image) }"""
    model = make_model(text, groups=np.array([1, 2, 18]), image=np.array([1, 4, 3, 3]), scale=noise(2), bias=noise(2))
    for node in model.graph.node:
        node.name = f"/block/{node.output[0]}"
    command = ["compile", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", "--quiet"]

    reason = 'the result of InstanceNormalization "/block/normed" is used outside'
    assert (
        f'fuse-group-norm declined Reshape "/block/y": {reason}'
        in cleave(*command, "--explain", "fuse-group-norm").stdout
    )
    assert 'remove-identity rewrote Identity "/block/same"' in cleave(*command, "--explain", "block/same").stdout
    assert "Identity" not in operators(tmp_path / "out.onnx")
    for flags in (["--disable", "remove-identity"], ["--keep", r"/sa\w+$"]):
        cleave(*command, *flags)
        assert "Identity" in operators(tmp_path / "out.onnx")
    read, fused = cleave(*command, "--print-after", "read,fuse").stdout.split("# after ")[1:]
    assert "same = Identity(x)" in read
    assert "Identity" not in fused
