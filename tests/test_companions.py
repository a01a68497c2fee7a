"""Writing an output harms no file that the user did not name, and reading a model brings in no file from elsewhere."""

import fcntl
import os
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import CLEAVE, assert_close, cleave, make_model, noise, run_model, save

FEED = {"x": noise(2, 64)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(path, seed=0, data=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    model = make_model(
        "(float[2,64] x) => (float[2,64] y) { h = MatMul(x, w)  y = Relu(h) }", w=noise(64, 64, seed=seed)
    )
    return save(model, path, save_as_external_data=bool(data), location=data)


def assert_same_answers(path, source):
    assert_close(run_model(path, FEED, kernels=True), run_model(source, FEED), 1e-4)


def names(folder, pattern):
    return sorted(path.name for path in folder.glob(pattern))


def test_an_unrelated_data_file_stays(tmp_path):
    (tmp_path / "c.onnx.data").write_text("mine")
    for seed in (0, 1):
        cleave("compile", dense("m.onnx", seed), "-o", "c.onnx")
        assert names(tmp_path, "c.*") == ["c.onnx", "c.onnx.1.data", "c.onnx.data"]
        assert_same_answers("c.onnx", "m.onnx")
    assert (tmp_path / "c.onnx.data").read_text() == "mine"


@pytest.mark.parametrize("root", [None, '<net name="theirs" version="11"></net>'])
def test_an_unrelated_bin_stays(tmp_path, root):
    (tmp_path / "c.bin").write_text("mine")
    if root:
        (tmp_path / "c.xml").write_text(root)
    assert "would replace c.bin" in cleave("compile", dense("m.onnx"), "-o", "c.xml", "--no-verify", status=1).stderr
    assert (tmp_path / "c.bin").read_text() == "mine"


def test_the_weights_of_a_source_compiled_in_place_stay():
    shutil.copy(dense("m.onnx", data="m.onnx.data"), "backup.onnx")
    cleave("compile", "m.onnx", "-o", "m.onnx")
    assert_same_answers("m.onnx", dense("again.onnx"))
    assert_same_answers("backup.onnx", "again.onnx")


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("keep", [shutil.copy, os.rename, os.link])
def test_a_copied_or_renamed_root_keeps_its_weights(keep, target):
    cleave("compile", dense("a.onnx", 0), "-o", "c.onnx")
    keep("c.onnx", "c.bak")
    cleave("compile", dense("b.onnx", 1), "-o", "c.onnx", "--target", target)
    assert_same_answers("c.bak", "a.onnx")
    assert_same_answers("c.onnx", "b.onnx")


def test_a_root_whose_weights_were_renamed_gets_no_others():
    cleave("compile", dense("a.onnx", 0), "-o", "c.onnx")
    Path("c.onnx").rename("old.onnx")
    Path("c.onnx.data").rename("old.onnx.data")
    cleave("compile", dense("b.onnx", 1), "-o", "c.onnx")
    assert not Path("c.onnx.data").exists()


def test_a_link_to_the_root_keeps_nothing_back(tmp_path):
    cleave("compile", dense("a.onnx", 0), "-o", "c.onnx")
    Path("latest.onnx").symlink_to("c.onnx")
    cleave("compile", dense("b.onnx", 1), "-o", "c.onnx")
    assert names(tmp_path, "c.*") == ["c.onnx", "c.onnx.data"]


def test_the_weights_of_another_model_are_refused():
    cleave("compile", dense("a.onnx", 0), "-o", "c.onnx")
    cleave("compile", dense("b.onnx", 1), "-o", "d.onnx")
    Path("d.onnx.data").replace("c.onnx.data")
    np.savez("in.npz", **FEED)
    assert "another model's weights" in cleave("run", "c.onnx", "--data", "in.npz", status=1).stderr


def test_weights_that_are_no_longer_needed_go(tmp_path):
    cleave("compile", dense("m.onnx"), "-o", "c.onnx")
    cleave("compile", "m.onnx", "-o", "c.onnx", "--target", "onnx")
    assert names(tmp_path, "c.*") == ["c.onnx"]


@pytest.mark.parametrize("earlier_target", ["cpu", "onnx"])
def test_permissions_are_kept(tmp_path, earlier_target):
    cleave("compile", dense("m.onnx"), "-o", "c.onnx", "--target", earlier_target)
    for path in tmp_path.glob("c.*"):
        path.chmod(0o600)
    cleave("compile", "m.onnx", "-o", "c.onnx", umask=0o022)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("c.*")] == [0o600, 0o600]


def test_a_compile_waits_for_another_commit(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with subprocess.Popen([CLEAVE, "compile", dense("m.onnx"), "-o", "c.onnx", "--no-verify", "--quiet"]) as process:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)
            assert names(tmp_path, "c.*") == []
        finally:
            os.close(folder)
    assert process.returncode == 0
    assert_same_answers("c.onnx", "m.onnx")


@pytest.mark.parametrize("link", ["file", "folder"])
def test_weights_linked_from_elsewhere_are_refused(link):
    Path("download/weights").mkdir(parents=True)
    dense("download/m.onnx", data="weights/w.bin")
    Path("download/weights").rename("private")
    if link == "folder":
        Path("download/weights").symlink_to("../private")
    else:
        Path("download/weights").mkdir()
        Path("download/weights/w.bin").symlink_to("../../private/w.bin")
    assert "leads out of" in cleave("compile", "download/m.onnx", "-o", "c.onnx", status=1).stderr


def pipeline(folder):
    dense(f"{folder}/unet/model.onnx", data="weights")
    (folder / "model_index.json").write_text("{}")
    return folder


def test_a_pipeline_in_a_hub_cache(tmp_path):
    snapshot = pipeline(tmp_path / "models--a--b" / "snapshots" / "0123")
    blobs = tmp_path / "models--a--b" / "blobs"
    blobs.mkdir()
    for number, path in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(path.rename(blobs / str(number)), path.parent))
    cleave("compile", snapshot, "-o", "out")
    assert_same_answers("out/unet/model.onnx", dense("m.onnx"))


def test_a_linked_subfolder_of_a_pipeline_is_compiled(tmp_path):
    (pipeline(tmp_path / "p") / "unet_2").symlink_to("unet")
    cleave("compile", "p", "-o", "out")
    assert_same_answers("out/unet_2/model.onnx", "p/unet/model.onnx")


@pytest.mark.parametrize(
    ("target", "message"),
    [("../private", "leads out of"), ("..", "leads out of"), (".", "circle"), ("gone", "nothing")],
)
def test_other_links_in_a_pipeline_are_refused(tmp_path, target, message):
    (tmp_path / "private").write_text("mine")
    (pipeline(tmp_path / "p") / "tokenizer").symlink_to(target)
    assert message in cleave("compile", "p", "-o", "out", status=1).stderr
    assert not Path("out").exists()


def test_arrays_for_no_part_of_a_pipeline_are_refused(tmp_path):
    Path("data").mkdir()
    np.savez("data/UNet.npz", **FEED)
    result = cleave("compile", pipeline(tmp_path / "p"), "-o", "out", "--data", "data", status=1)
    assert 'did you mean "unet.npz"' in result.stderr
