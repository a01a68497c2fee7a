"""The released wheels ask little of the system, and share no symbols with other packages."""

import re
import subprocess
import sys
from pathlib import Path

import cleave
import cleave_kernels
import pytest

PACKAGE = Path(cleave.__file__).parent


def run(*command):
    return subprocess.check_output(command, text=True)


def versions_needed(library, prefix):
    names = re.findall(rf"\b{prefix}_([0-9.]+)", run("readelf", "--version-info", "--wide", library))
    return [tuple(map(int, name.split("."))) for name in names]


def test_it_needs_no_more_than_old_systems_have():
    binaries = [*PACKAGE.rglob("*.so"), *PACKAGE.parent.glob("cleave_ml.libs/*"), PACKAGE / "bin" / "cleave"]
    for library in [*binaries, cleave_kernels.kernels_path()]:
        assert max(versions_needed(library, "GLIBC")) <= (2, 28), library
        assert max(versions_needed(library, "GLIBCXX"), default=()) <= (3, 4, 24), library


def test_it_exports_nothing_but_its_own():
    for library in PACKAGE.rglob("*.so"):
        exported = run("nm", "--dynamic", "--defined-only", "--demangle", library)
        assert not re.findall(r"protobuf|absl|re2::|onnx::|__cxa_", exported), library


@pytest.mark.parametrize("order", ["cleave, tensorflow, torch, onnx", "torch, onnx, tensorflow, cleave"])
def test_it_works_beside_other_users_of_protobuf(decoder, order):
    code = f"""if True:
        import {order}
        assert cleave.compile({str(decoder)!r}, keep="no such node").ok
        onnx.checker.check_model(onnx.load({str(decoder)!r}), full_check=True)
        graph = tensorflow.function(lambda x: x * 2).get_concrete_function(tensorflow.TensorSpec([3])).graph
        assert graph.as_graph_def().SerializeToString() and torch.ones(2, 2).matmul(torch.ones(2)).sum() == 4"""
    run(sys.executable, "-c", code)


def test_the_wheel_is_small(root):
    (wheel,) = (root / "build-wheel/dist").glob(f"cleave_ml-{cleave.__version__}-*-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 20e6
