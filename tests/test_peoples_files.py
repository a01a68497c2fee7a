"""Files as people really have them: named, placed and saved in ways that ours are not."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, assert_close, cleave, make_model, noise, run_model, save

WEIGHTS = noise(64, 64)
X = noise(2, 64)


def linear():
    return make_model("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=WEIGHTS)


def as_from_notepad(text):
    return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()


def result_of(model, data, tmp_path, *flags):
    cleave("run", model, "--data", data, "-o", tmp_path / "out.npz", *flags)
    return list(np.load(tmp_path / "out.npz").values())


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model.pb", "model.bin", "model", "mes modèles/réseau (1).onnx"])
def test_the_name_of_an_onnx_file_does_not_matter(tmp_path, name):
    source = tmp_path / name
    source.parent.mkdir(exist_ok=True)
    save(linear(), source, format="protobuf", save_as_external_data=True, location="poids à part.bin")
    output = source.parent / "RÉSULTAT FINAL.ONNX"
    cleave("compile", source, "-o", output)
    assert_close(run_model(output, {"x": X}, kernels=True), [X @ WEIGHTS])


@pytest.mark.parametrize("name", ["PROGRAM.PT2", "program.onnx", "program.zip"])
def test_the_name_of_a_pytorch_file_does_not_matter(tmp_path, name):
    original = ROOT / "tests" / "torch_programs" / "layers.pt2"
    cleave("compile", original, "-o", tmp_path / "a.onnx", "--target", "onnx")
    cleave("compile", shutil.copy(original, tmp_path / name), "-o", tmp_path / "b.onnx", "--target", "onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_nothing_is_written_beside_the_source(tmp_path):
    folder = tmp_path / "read only"
    folder.mkdir()
    source = save(linear(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    changed = folder.stat().st_mtime_ns
    cleave("compile", source, "-o", tmp_path / "result.onnx")
    assert folder.stat().st_mtime_ns == changed


def test_a_text_graph_from_notepad(tmp_path):
    graph = """node { name: "x" op: "Placeholder"
        attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape { dim { size: 2 } } } } }
        node { name: "y" op: "Neg" input: "x" }"""
    (tmp_path / "GRAPH.PBTXT").write_bytes(as_from_notepad(graph))
    np.savez(tmp_path / "in.npz", x=noise(2))
    assert_close(result_of(tmp_path / "GRAPH.PBTXT", tmp_path / "in.npz", tmp_path), [-noise(2)])


def test_definitions_from_notepad(tmp_path):
    model = make_model("(float[2] x) => (float[2] y) { y = acme.Twice(x) }", imports=', "acme": 1')
    text = '<domain: "acme", opset_import: ["": 18]>\nTwice (a) => (b) {\n  b = Add(a, a)\n}\n'
    (tmp_path / "ops.txt").write_bytes(as_from_notepad(text))
    cleave("compile", save(model, tmp_path / "model.onnx"), "-o", tmp_path / "y.onnx", "--define", tmp_path / "ops.txt")
    assert_close(run_model(tmp_path / "y.onnx", {"x": noise(2)}), [2 * noise(2)])


def test_a_manifest_from_notepad(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored", tmp_path / "stored")
    (folder / "SPLIT.JSON").write_bytes(as_from_notepad((folder / "split.json").read_text()))
    expected = list(np.load(folder / "expected.npz").values())
    assert_close(result_of(folder / "SPLIT.JSON", folder / "inputs.npz", tmp_path), expected, 1e-4)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [np.asfortranarray(X), X.astype(np.float64), X.astype(">f4")])
def test_arrays_in_any_order_and_precision(tmp_path, write, array):
    write(tmp_path / "in.npz", x=array)
    assert_close(result_of(save(linear(), tmp_path / "model.onnx"), tmp_path / "in.npz", tmp_path), [X @ WEIGHTS])


def test_narrower_integers_are_widened(tmp_path):
    model = save(make_model("(int64[2] x) => (int64[2] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=np.int32([3, -4]))
    assert_close(result_of(model, tmp_path / "in.npz", tmp_path), [np.int64([-3, 4])])


@pytest.mark.parametrize(
    ("dtype", "array"), [("float", np.float64([1e300])), ("int32", np.int64([2**40])), ("int64", np.uint64([2**63]))]
)
def test_values_that_the_input_cannot_hold_are_refused(tmp_path, dtype, array):
    model = save(make_model(f"({dtype}[1] x) => ({dtype}[1] y) {{ y = Neg(x) }}"), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=array)
    assert "do not fit the input's type" in cleave("run", model, "--data", tmp_path / "in.npz", status=1).stderr


def test_definitions_with_carriage_returns_or_in_utf16(tmp_path):
    text = '# mine\r<domain: "acme", opset_import: ["": 18]>\rFlip (a) => (b) { b = Neg(a) }\r'
    source = save(
        make_model("(float[2] x) => (float[2] y) { y = acme.Flip(x) }", imports=', "acme": 1'), tmp_path / "m.onnx"
    )
    (definitions := tmp_path / "ops.txt").write_bytes(text.encode())
    cleave("compile", source, "--define", definitions)
    assert_close(run_model(tmp_path / "m.cleave.onnx", {"x": noise(2)}), [-noise(2)])
    definitions.write_bytes(text.encode("utf-16"))
    assert "UTF-16" in cleave("compile", source, "--define", definitions, status=1).stderr


def test_a_manifest_in_utf16_is_named(tmp_path):
    (tmp_path / "split.json").write_bytes((ROOT / "tests" / "stored" / "split.json").read_text().encode("utf-16"))
    assert "UTF-16" in cleave("inspect", tmp_path / "split.json", status=1).stderr


def test_a_name_does_not_make_json_a_manifest(tmp_path):
    nodes = [{"op": "null", "name": "segments", "inputs": []}, {"op": "negative", "name": "y", "inputs": [[0, 0, 0]]}]
    (tmp_path / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]}))
    cleave("compile", tmp_path / "m-symbol.json", "-o", tmp_path / "c.onnx", "--input", "segments[2]")
    assert_close(run_model(tmp_path / "c.onnx", {"segments": noise(2)}), [-noise(2)])
