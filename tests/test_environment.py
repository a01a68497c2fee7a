"""A fault of the machine or the installation is an error of its own, and no mismatch or declined rule."""

import os

import pytest
from support import cleave, make_model, noise, save


@pytest.fixture
def dense(tmp_path):
    text = "(float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  y = Relu(h) }"
    return save(make_model(text, w=noise(64, 64)), tmp_path / "model.onnx")


def failure(*words, **variables):
    return cleave(*words, status=1, env=os.environ | variables).stderr


def test_a_misspelt_instruction_set(dense, tmp_path):
    result = tmp_path / "out.onnx"
    assert "CLEAVE_ISA" in failure("compile", dense, "-o", result, CLEAVE_ISA="AVX2")
    assert not result.exists()
    cleave("compile", dense, "-o", result)
    assert "CLEAVE_ISA" in failure("compare", dense, result, CLEAVE_ISA="AVX2")
    assert "CLEAVE_ISA" in failure("compare", result, dense, CLEAVE_ISA="AVX2")


def test_no_openvino(dense, tmp_path):
    cleave("compile", dense, "-o", tmp_path / "out.xml", "--no-verify")
    assert "cleave-ml[openvino]" in failure("compare", dense, tmp_path / "out.xml", CLEAVE_OPENVINO_LIB="/absent")


@pytest.mark.parametrize(
    "command", [["compile"], ["compile", "--no-verify"], ["split", "--devices=cpu", "--no-verify"]]
)
def test_no_onnx_runtime(dense, tmp_path, command):
    assert "CLEAVE_ORT_LIB" in failure(*command, dense, CLEAVE_ORT_LIB="/absent")
    assert list(tmp_path.iterdir()) == [dense]


def test_nowhere_for_temporary_files(dense):
    assert "TMPDIR" in failure("compile", dense, "--dim", "N=2", TMPDIR="/absent")
