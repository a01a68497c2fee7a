"""Session(compile=True) compiles a model once for each content."""

import cleave
import numpy as np
import onnx
import pytest


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives each cached model's file, with the time at which it was written."""
    monkeypatch.setenv("CLEAVE_CACHE", str(tmp_path / "cache"))
    return lambda: {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/model.onnx")}


def test_the_key_is_the_content_and_not_the_name(tmp_path, entries, dense, x):
    model, reference = dense
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="weights")
    session = cleave.Session(tmp_path / "a.onnx", compile=True, threads=1)
    np.testing.assert_allclose(session.run({"x": x})["y"], reference(x), atol=1e-4)
    first = entries()
    assert "Linear" in cleave.inspect(*first)["size"]["operators"]

    renamed = (tmp_path / "a.onnx").rename(tmp_path / "b.onnx")
    cleave.Session(renamed, compile=True)
    assert entries() == first

    weights = tmp_path / "weights"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert not cleave.Session(renamed, compile=True).run({"x": x})["y"].any()
    assert len(entries()) == 2


def test_options_and_data_are_part_of_the_key(entries, dense, x):
    for settings in ({}, {"precision": "fast"}, {"data": {"x": x}}, {"data": {"x": x}}, {"data": {"x": -x}}):
        cleave.Session(dense[0], compile=settings)
    assert len(entries()) == 4
    with pytest.raises(cleave.UsageError, match="report"):
        cleave.Session(dense[0], compile={"report": "page.html"})


def test_a_damaged_entry_is_compiled_again(entries, dense, x):
    model, reference = dense
    cleave.Session(model, compile=True)
    (cached,) = entries()
    cached.with_name("model.onnx.data").unlink()
    np.testing.assert_allclose(cleave.Session(model, compile=True).run({"x": x})["y"], reference(x), atol=1e-4)


def test_a_failed_compile_leaves_no_entry(tmp_path, entries, dense, x):
    with pytest.raises(cleave.MismatchError):
        cleave.Session(dense[0], compile={"data": {"x": x}, "expect": {"y": x}})
    assert not list((tmp_path / "cache").iterdir())
