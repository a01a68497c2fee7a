"""A full disk, Ctrl-C or a kill at any write or rename leaves the earlier output or the new, never a mixture."""

import itertools
import os
import shutil
import subprocess

import pytest
from support import CLEAVE, ROOT, cleave, make_model, noise, save

OUTPUTS = {
    "model.onnx": ("compile",),
    "model.xml": ("compile",),
    "model.json": ("split", "--devices", "cpu", "--memory", "20KB"),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", ROOT / "tests" / "faults.cc", "-o", path], check=True)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("fault", ["full", "interrupt", "kill"])
@pytest.mark.parametrize("root", OUTPUTS)
def test_nothing_is_lost(tmp_path, library, root, fault):
    commands = []
    for seed, name in enumerate(["earlier", "new"]):
        text = "(float[2,64] x) => (float[2,64] y) { a = MatMul(x, v)  b = Relu(a)  y = MatMul(b, w) }"
        source = save(
            make_model(text, v=noise(64, 64, seed=seed), w=noise(64, 64, seed=seed + 2)), tmp_path / f"{name}.onnx"
        )
        commands.append([*OUTPUTS[root], source, "--no-verify", "-o"])
        (tmp_path / name).mkdir()
        cleave(*commands[-1], tmp_path / name / root)
    earlier, new = contents(tmp_path / "earlier"), contents(tmp_path / "new")
    assert len(new) > 1

    for call in itertools.count(1):
        folder = shutil.copytree(tmp_path / "earlier", tmp_path / f"at-{call}")
        environment = os.environ | {"LD_PRELOAD": str(library), "FAULT": fault, "FAULT_AT": str(call)}
        result = subprocess.run(
            [CLEAVE, *commands[1], folder / root], env=environment, capture_output=True, check=False
        )
        left = contents(folder)
        if root in left:
            assert left in (earlier, new)
            assert fault == "kill" or len(list(folder.iterdir())) == len(left)
        else:
            assert fault == "kill"
            (aside,) = folder.glob(f"{root}.earlier-*")
            assert left | contents(aside) == earlier
        if b"the fault strikes" not in result.stderr:
            assert (result.returncode, left) == (0, new)
            break
        assert fault != "full" or (b"No space left" in result.stderr and left == earlier)
    assert call > 2 * len(new)


def test_a_replacement_is_synced_before_the_earlier_files_go(tmp_path, library):
    model = make_model("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    command = ["compile", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "c.onnx", "--no-verify", "--quiet"]
    cleave(*command)
    calls = cleave(*command, env=os.environ | {"LD_PRELOAD": str(library)}).stderr.split()
    assert calls == ["sync"] * 2 + ["rename"] * 4 + ["sync"]
