"""What `run` and --data take and give beyond plain tensors."""

import numpy as np
import pytest
from support import cleave, cleave_json, make_model, noise, save


def run(tmp_path, model, status=0, **inputs):
    np.savez(tmp_path / "in.npz", **inputs)
    source = save(model, tmp_path / "model.onnx")
    result = cleave("run", source, "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz", status=status)
    return result.stderr if status else {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()}


def test_unequal_sizes_of_one_name_are_refused(tmp_path):
    model = make_model("(float[n,4] a, float[n,4] b) => (float[n,4] y) { y = Add(a, b) }")
    assert 'the size "n" is 1 on axis 0 of "a", but 3' in run(tmp_path, model, 1, a=noise(1, 4), b=noise(3, 4))
    unnamed = make_model("(float[?,4] a, float[?,4] b) => (float[?,4] y) { y = Add(a, b) }")
    assert len(run(tmp_path, unnamed, a=noise(1, 4), b=noise(3, 4))["y"]) == 3


def test_a_sequence_is_written_as_its_tensors(tmp_path):
    model = make_model("(float[2,1] x) => (seq(float[1]) rows) { rows = SplitToSequence<keepdims=0>(x) }")
    assert run(tmp_path, model, x=np.float32([[1], [2]])) == {"rows.0": [1], "rows.1": [2]}


def test_a_map_is_written_as_its_keys_and_values(tmp_path):
    text = "(float[1,2] x) => (seq(map(int64, float)) odds) { odds = ai.onnx.ml.ZipMap<classlabels_int64s=[3,7]>(x) }"
    outputs = run(tmp_path, make_model(text, imports=', "ai.onnx.ml": 1'), x=np.float32([[0.25, 0.75]]))
    assert outputs == {"odds.0.keys": [3, 7], "odds.0.values": [0.25, 0.75]}


WORDS = np.array([["a//b/", "", "café"], ["猫", "🙂", "plain"]])


@pytest.mark.parametrize("words", [WORDS, np.asfortranarray(WORDS), WORDS.astype(">U5"), np.char.encode(WORDS)])
def test_strings_go_in_and_come_out(tmp_path, words):
    model = make_model("(string[2,3] x) => (string[2,3] y) { y = StringConcat(x, x) }", opset=20)
    assert run(tmp_path, model, x=words) == {"y": np.char.add(WORDS, WORDS).tolist()}


def test_strings_that_are_not_utf8_come_out_as_bytes(tmp_path):
    model = make_model("(string[1] x) => (string[1] y) { y = Identity(x) }")
    assert run(tmp_path, model, x=np.array([b"caf\xe9"])) == {"y": [b"caf\xe9"]}


def test_strings_verify_a_model_of_categories(tmp_path):
    text = """(string[N] x) => (float[N] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings=["red", "grün"], values_floats=[1.0, 2.0]>(x) }"""
    source = save(make_model(text, imports=', "ai.onnx.ml": 2'), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=["grün", "red"])
    np.savez(tmp_path / "out.npz", y=np.float32([2, 1]))
    report = cleave_json("compile", source, "--data", tmp_path / "in.npz", "--expect", tmp_path / "out.npz")
    assert report["verification"]["status"] == "verified"
