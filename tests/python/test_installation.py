"""The wheel serves the program, C++ users and the README's commands."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import cleave
import numpy as np

PACKAGE = Path(cleave.__file__).parent


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_it_needs_nothing_of_the_build():
    assert cleave.__version__ == version("cleave-ml")
    assert Path(cleave.kernels_path()).is_relative_to(PACKAGE.resolve())
    libraries = run("ldd", PACKAGE / "bin" / "cleave", PACKAGE / "libexec" / "cleave-worker")
    assert os.access(PACKAGE / "libexec" / "cleave-worker", os.X_OK)
    assert "not found" not in libraries
    for path in re.findall(r"=> (\S+)", libraries):
        assert Path(path).resolve().is_relative_to(PACKAGE.parent.resolve()) or path.startswith(("/lib", "/usr/lib"))
    assert any((PACKAGE / "licences").glob("libprotobuf-*/*"))


def test_the_cpp_example_builds_and_runs(root, decoder, tmp_path):
    cmake = os.environ.get("CMAKE", "cmake")
    generator = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={Path(cmake).with_name('ninja')}"] if "CMAKE" in os.environ else []
    run(cmake, "-S", root / "examples" / "cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={PACKAGE}", *generator)
    run(cmake, "--build", tmp_path)
    assert run(tmp_path / "decode", decoder, tmp_path / "fast.onnx").startswith("192 values")


def test_the_readmes_commands_run(root, decoder, tmp_path):
    shutil.copy(decoder, tmp_path / "model.onnx")
    (tmp_path / "samples").mkdir()
    for seed in range(8):
        latent = np.random.default_rng(seed).standard_normal((1, 4, 16, 16), np.float32)
        np.savez(tmp_path / "samples" / f"{seed}.npz", latent=latent)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    # Installing and ./dev are how this test came to run.
    uses = [(kind, code) for kind, code in blocks if "./dev" not in code and "pip install" not in code]
    assert {kind for kind, _ in uses} == {"sh", "python"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CLEAVE_")}
    environment["CLEAVE_CACHE"] = str(tmp_path / "cache")
    for kind, code in uses:
        run(*(["bash", "-ec"] if kind == "sh" else [sys.executable, "-c"]), code, cwd=tmp_path, env=environment)
