"""cleave's own commands with --device cuda, where only pip has installed NVIDIA's libraries."""

import ctypes
import json

import numpy as np
import pytest
from gpu_models import scaled
from installation import RELEASES
from support import cleave, make_model, noise, save


@pytest.fixture(params=RELEASES)
def installation(request, installations):
    return installations[RELEASES.index(request.param)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("block")
    text = "(float[1,4,6,5] x) => (float[1,8,4,2] y) { a = Conv(x, filters)  y = MatMul(a, weights) }"
    model = make_model(text, filters=scaled(8, 4, 3, 3), weights=scaled(3, 2))
    cleave("compile", save(model, folder / "source.onnx"), "-o", folder / "cuda.onnx", "--target", "cuda")
    np.savez(folder / "in.npz", x=noise(1, 4, 6, 5))
    return folder


@pytest.fixture
def on_cuda(installation, folder, tmp_path):
    """Returns what the command printed, and whether it put cuBLAS into TF32 mode."""

    def run(*arguments, status=0):
        log = tmp_path / "log"
        log.write_text("")
        environment = installation.environment_for_cleave() | {"MOCK_CUDA_LOG": str(log)}
        done = cleave(*arguments, "--data", "in.npz", "--device", "cuda", status=status, cwd=folder, env=environment)
        return done.stdout, "tf32" in log.read_text()

    return run


def test_run_finds_the_libraries(on_cuda, tmp_path):
    on_cuda("run", "cuda.onnx", "-o", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").shape == (1, 8, 4, 2)


def test_compare_packs_the_weights_and_turns_tf32_off(on_cuda):
    """The mock's answers are wrong. But without packed weights there would be none, since NhwcConv would refuse."""
    text, uses_tf32 = on_cuda("compare", "source.onnx", "cuda.onnx", "--json", status=3)
    assert "relative error" in json.loads(text)["reason"]
    assert not uses_tf32


def test_bench_says_that_it_timed_tf32(on_cuda):
    text, uses_tf32 = on_cuda("bench", "cuda.onnx", "--seconds", 0.01)
    assert uses_tf32
    assert "TF32 on" in text


def has_a_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.mark.skipif(has_a_driver(), reason="this machine has a driver")
def test_a_missing_driver_is_a_clear_error(installation, folder):
    environment = installation.environment_for_cleave() | {"LD_LIBRARY_PATH": ""}
    done = cleave("bench", folder / "cuda.onnx", "--device", "cuda", status=1, env=environment)
    assert "needs NVIDIA's driver" in done.stderr
    assert "libcuda.so.1" in done.stderr
