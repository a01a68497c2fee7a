"""MXNet's files give MXNet's answers."""

import json
import shutil
import struct

import numpy as np
import pytest
from cases import assert_same_arrays, case_names, load_case, named_results, refusal
from support import cleave, noise, open_session


def case(name):
    return load_case("mxnet", name)


def write_params(path, arrays, version=2):
    contents = struct.pack("<3Q", 0x112, 0, len(arrays))
    for array in arrays.values():
        contents += [b"", struct.pack("<I", 0xF993FAC8), struct.pack("<Ii", 0xF993FAC9, 0)][version]
        contents += struct.pack(f"<I{array.ndim}{'q' if version else 'I'}", array.ndim, *array.shape)
        contents += struct.pack("<3i", 1, 0, 0) + array.tobytes()
    contents += struct.pack("<Q", len(arrays)) + b"".join(
        struct.pack("<Q", len(name)) + name.encode() for name in arrays
    )
    path.write_bytes(contents)


def write_oldest_graph(folder, last="SoftmaxOutput"):
    """As MXNet 0.8 wrote them: `param`, edges of two numbers, and no inputs for BatchNorm's statistics."""
    variables = [{"op": "null", "name": name, "param": {}, "inputs": []} for name in ("data", "g", "b", "label")]
    norm = {
        "op": "BatchNorm",
        "name": "bn",
        "param": {"eps": "0"},
        "attr": {"lr_mult": "2"},
        "inputs": [[0, 0], [1, 0], [2, 0]],
    }
    loss = {"op": last, "name": "loss", "param": {}, "inputs": [[4, 0], [3, 0]]}
    (folder / "net-symbol.json").write_text(json.dumps({"nodes": [*variables, norm, loss], "heads": [[5, 0]]}))
    return folder / "net-symbol.json"


ARGUMENTS = {"g": noise(3), "b": noise(3, seed=1)}
STATISTICS = {"bn_moving_mean": noise(3, seed=2), "bn_moving_var": noise(3, seed=3) ** 2}
DATA = noise(2, 3)
NORMALISED = (DATA - STATISTICS["bn_moving_mean"]) / np.sqrt(STATISTICS["bn_moving_var"]) + ARGUMENTS["b"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def compiled(model, tmp_path, *flags):
    cleave("compile", model, "-o", tmp_path / "model.onnx", "--target", "onnx", *flags)
    return named_results(open_session(tmp_path / "model.onnx"))


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", case_names("mxnet"))
def test_the_answers_are_mxnets(tmp_path, name, target):
    flags = ["--no-verify"] if target == "onnx" else []
    result = case(name).compile(tmp_path / "model.onnx", "--target", target, *flags)
    case(name).check(named_results(open_session(result, kernels=target == "cpu")))


@pytest.mark.parametrize("version", [0, 1, 2])
def test_old_files_and_the_last_epoch(tmp_path, version):
    write_params(tmp_path / "net-0009.params", {})
    write_params(
        tmp_path / "net-0010.params", {f"arg:{name}": a for name, a in (ARGUMENTS | STATISTICS).items()}, version
    )
    run = compiled(write_oldest_graph(tmp_path), tmp_path, "--input", "data[?,3]")
    assert_same_arrays(run({"data": DATA}), {"loss_output": softmax(NORMALISED)})


def test_separate_arrays_can_be_saved_as_one_file(tmp_path):
    write_params(tmp_path / "a.nd", ARGUMENTS)
    write_params(tmp_path / "b.nd", STATISTICS)
    files = ["--params", tmp_path / "a.nd", "--params", tmp_path / "b.nd", "--save-params", tmp_path / "joined.params"]
    run = compiled(write_oldest_graph(tmp_path), tmp_path, "--input", "data[2,3]", *files)
    assert_same_arrays(run({"data": DATA}), {"loss_output": softmax(NORMALISED)})
    named = {
        f"aux:{name}" if name in STATISTICS else f"arg:{name}": a
        for name, a in sorted((ARGUMENTS | STATISTICS).items())
    }
    write_params(tmp_path / "wanted.params", named)
    assert (tmp_path / "joined.params").read_bytes() == (tmp_path / "wanted.params").read_bytes()


def test_cuts(tmp_path):
    write_params(tmp_path / "net.params", ARGUMENTS | STATISTICS)
    graph = write_oldest_graph(tmp_path, "Exotic")
    assert "Exotic" in refusal(graph, tmp_path)
    assert_same_arrays(
        compiled(graph, tmp_path, "--output", "bn", "--input", "data[2,3]")({"data": DATA}), {"bn": NORMALISED}
    )
    run = compiled(write_oldest_graph(tmp_path), tmp_path, "--input", "bn_output[2,3]")
    assert_same_arrays(run({"bn_output": DATA}), {"loss_output": softmax(DATA)})


def test_missing_weights_and_shapes_are_named(tmp_path):
    graph = write_oldest_graph(tmp_path)
    assert "--params" in refusal(graph, tmp_path)
    write_params(tmp_path / "net.params", {"0.weight": DATA})
    assert "save the model with export" in refusal(graph, tmp_path)
    assert "weights but no graph" in refusal(shutil.copy(tmp_path / "net.params", tmp_path / "other.params"), tmp_path)
    assert "--input 'x[" in refusal(case("reductions").model, tmp_path)


def test_damaged_files(tmp_path):
    graph = write_oldest_graph(tmp_path)
    write_params(tmp_path / "net.params", ARGUMENTS | STATISTICS)
    whole = (tmp_path / "net.params").read_bytes()
    for length in range(8, len(whole), 23):
        (tmp_path / "net.params").write_bytes(whole[:length])
        assert "cut short" in refusal(graph, tmp_path)
    (tmp_path / "net.params").write_bytes(whole)
    text = graph.read_text()
    for damaged, cause in (
        (text[:-5], "parse error"),
        (text.replace("[4, 0]", "[5, 0]"), "does not come before"),
        (text.replace('"0"', '"none"'), "expected a number"),
    ):
        graph.write_text(damaged)
        assert cause in refusal(graph, tmp_path)
