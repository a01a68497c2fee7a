"""Odd file names, and who removes a temporary result."""

import os
import subprocess
import sys

import cleave
import onnx
import pytest


def test_a_forked_child_leaves_its_parents_result(dense, tmp_path):
    onnx.save(dense[0], tmp_path / "model.onnx")
    script = """if True:
        import cleave, os, sys
        result = cleave.compile("model.onnx")
        if not os.fork():
            sys.exit(0)
        os.wait()
        assert result.path.exists()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["", "a\0b.onnx"])
def test_a_name_that_no_file_can_have_is_refused(dense, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result = cleave.compile(dense[0])
    for write in (result.save, lambda path: cleave.compile(dense[0], path), lambda path: cleave.split(dense[0], path)):
        with pytest.raises(cleave.UsageError):
            write(name)
    assert not list(tmp_path.iterdir())


def test_a_name_that_is_not_utf8(dense, x, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.onnx")
    with pytest.raises(cleave.Error, match=r"caf\\xe9"):
        cleave.inspect(path)
    copy = cleave.compile(dense[0], path, target="onnx").save(tmp_path / os.fsdecode(b"th\xe9.onnx"))
    assert cleave.Session(copy).run({"x": x})["y"].shape == x.shape
