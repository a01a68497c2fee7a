"""Bad input gets a message that names the cause, the right exit status, and no output."""

import resource
import zipfile

import numpy as np
import onnx
import pytest
from support import DECODER, assert_close, cleave, make_model, noise, run_model, save

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


def linear():
    return make_model("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=noise(64, 64))


def save_external(folder, location="weights.bin"):
    return save(linear(), folder / "model.onnx", save_as_external_data=True, location=location)


def refusal(source, tmp_path, *flags, status=1):
    folder = tmp_path / "out"
    folder.mkdir(exist_ok=True)
    result = cleave("compile", source, "-o", folder / "result.onnx", *flags, status=status)
    assert list(folder.iterdir()) == []
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html><html>Not found</html>", "HTML"),
        (b"hello, world\n", "not an ONNX model: it is text"),
        (b'{"config": {"nodes": 2, "segments": 3}}', "JSON, but neither a manifest"),
        (b'{\n"version": 1,,\n"segments": []}', "JSON with a mistake: parse error at line 2"),
        (b"PK\3\4" + bytes(64), "zip archive that is truncated"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "HDF5"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
        (b"\x08\x08\x07\x07\x07", "damaged"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, contents, cause):
    (tmp_path / "model.onnx").write_bytes(contents)
    assert cause in refusal(tmp_path / "model.onnx", tmp_path)


def test_a_pytorch_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.onnx", "w") as archive:
        archive.writestr("data.pkl", "")
    assert "state dict" in refusal(tmp_path / "model.onnx", tmp_path)


def test_a_missing_file_and_a_folder(tmp_path):
    assert "absent.onnx: No such file" in refusal(tmp_path / "absent.onnx", tmp_path)
    assert "is a folder" in refusal(tmp_path, tmp_path)


@pytest.mark.parametrize("kept", [3, 100, 5000, 800_000, -7, -6, -1])
def test_a_truncated_file(tmp_path, kept):
    (tmp_path / "model.onnx").write_bytes(DECODER.read_bytes()[:kept])
    assert "truncated" in refusal(tmp_path / "model.onnx", tmp_path)


@pytest.mark.parametrize(
    ("contents", "cause"), [(None, "weights.bin is missing"), (b"short", "truncated"), (LFS_POINTER, "Git LFS pointer")]
)
def test_a_bad_data_file(tmp_path, contents, cause):
    source = save_external(tmp_path)
    (tmp_path / "weights.bin").unlink()
    if contents:
        (tmp_path / "weights.bin").write_bytes(contents)
    assert cause in refusal(source, tmp_path)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_data_file_outside_the_folder(tmp_path, absolute):
    model = onnx.load(save_external(tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(tmp_path / "weights.bin") if absolute else "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    assert "not inside the model's folder" in refusal(tmp_path / "inner" / "model.onnx", tmp_path)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Neg(ghost)", '"ghost" is read, but nothing defines it'),
        ("a = Add(x, b)  b = Neg(a)  y = Neg(b)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", '"y" is defined twice'),
        ("y = MatMul(x, x)", "inner sizes differ: [2,3] x [2,3]"),
        ("n = Cast<to=7>(x)  y = Add(x, n)", "inputs are of f32 and of i64"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis=5>(x)", "axis 5 is out of range"),
    ],
)
def test_an_invalid_graph(tmp_path, nodes, cause):
    source = save(make_model(f"(float[2,3] x) => (float[2,3] y) {{ {nodes} }}"), tmp_path / "model.onnx")
    assert cause in refusal(source, tmp_path)


def test_a_weight_with_too_few_bytes(tmp_path):
    model = linear()
    model.graph.initializer[0].raw_data = bytes(4000)
    assert "takes 16384 bytes, but has 4000" in refusal(save(model, tmp_path / "model.onnx"), tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "tpu"], "--target"),
        (["--frobnicate"], "--frobnicate"),
        (["--disable", "fuse-grop-norm"], 'did you mean "fuse-group-norm"'),
        (["--keep", "("], "not a regular expression"),
        (["--dim", "batch"], "NAME=SIZE"),
        (["--opset", "3"], "opset must be"),
        (["--print-after", "lunch"], "the stages are"),
        (["--explain", "nothing-like-it"], "no rule or node"),
        (["--input", "latent[1,4"], "brackets"),
        (["--expect", "y.npz"], "--data"),
    ],
)
def test_wrong_usage(tmp_path, flags, cause):
    assert cause in refusal(DECODER, tmp_path, *flags, status=2)


def test_an_output_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    for output in ("file/y.onnx", "file/deeper/y.onnx"):
        assert "Not a directory" in cleave("compile", DECODER, "-o", tmp_path / output, status=1).stderr
    assert "is a folder" in cleave("compile", DECODER, "-o", tmp_path, status=1).stderr


@pytest.mark.parametrize("target", ["cpu", "onnx"])
def test_a_failed_write_keeps_the_earlier_output(tmp_path, target):
    result = tmp_path / "result.onnx"
    cleave("compile", DECODER, "-o", result, "--target", target)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    failed = cleave("compile", DECODER, "-o", result, "--target", target, status=1, preexec_fn=limit_file_size)
    assert "cannot write" in failed.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("location", ["weights.bin", "model.onnx.data"])
def test_the_output_may_be_the_input(tmp_path, target, location):
    source = save_external(tmp_path, location)
    feed = {"x": noise(2, 64)}
    expected = run_model(source, feed)
    for _ in range(2):
        cleave("compile", source, "-o", source, "--target", target)
        assert_close(run_model(source, feed), expected)


def test_the_output_may_not_replace_the_sources_weights(tmp_path):
    source = save_external(tmp_path, "result.onnx.data")
    weights = (tmp_path / "result.onnx.data").read_bytes()
    assert "part of the source" in cleave("compile", source, "-o", tmp_path / "result.onnx", status=1).stderr
    assert (tmp_path / "result.onnx.data").read_bytes() == weights


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"z": noise(2, 64)}, 'no such input; did you mean "x"'),
        ({}, "no array for these inputs: x"),
        ({"x": noise(3, 64)}, "is f32[3,64], but the input is f32[2,64]"),
        ({"x": np.array([{}], object)}, "not plain numbers"),
    ],
)
def test_data_that_does_not_fit(tmp_path, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    assert cause in refusal(save(linear(), tmp_path / "model.onnx"), tmp_path, "--data", tmp_path / "in.npz")
