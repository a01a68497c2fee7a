"""A model's folder gives one that the same library opens, from the disk or from the Hub."""

import json
import os
import sys

import numpy as np
import onnx
import pytest
from support import assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

FEED = {"x": noise(3, 64)}


def layer(activation="Relu"):
    return make_model(
        f"(float[N,64] x) => (float[N,64] y) {{ m = MatMul(x, w)  y = {activation}(m) }}", w=noise(64, 64)
    )


def folder_of(path, *names):
    """Each .onnx file is a small model, and each other file is a JSON object with its own name."""
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".onnx"):
            save(layer(), path / name)
        else:
            (path / name).write_text(json.dumps({"name": name}))
    return path


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_an_optimum_folder_keeps_its_files_and_names_its_weights_as_optimum_fetches_them(tmp_path):
    source = folder_of(tmp_path / "m", "config.json", "tokenizer.json", "encoder_model.onnx", "decoder_model.onnx")
    result = tmp_path / "new" / "parents" / "out"
    cleave("compile", source, "-o", result)
    assert files_in(result) == files_in(source) | {"encoder_model.onnx_data", "decoder_model.onnx_data"}
    assert (result / "config.json").read_bytes() == (source / "config.json").read_bytes()
    for name in ("encoder_model.onnx", "decoder_model.onnx"):
        assert operators(result / name) == ["Linear"]
        assert_close(run_model(result / name, FEED, kernels=True), run_model(source / name, FEED))


def test_variants_are_copied_unless_they_are_named(tmp_path):
    names = ["onnx/model.onnx", "onnx/model_fp16.onnx", "onnx/model_qint8_avx512_vnni.onnx", "onnx/other_q4.onnx"]
    source = folder_of(tmp_path / "m", "config.json", *names)

    def compiled(result, *flags):
        cleave("compile", source, "-o", tmp_path / result, *flags)
        assert files_in(tmp_path / result) == files_in(source)
        return [name for name in names if (tmp_path / result / name).read_bytes() != (source / name).read_bytes()]

    assert compiled("default") == ["onnx/model.onnx", "onnx/other_q4.onnx"]
    assert compiled("named", "--part", "fp16") == ["onnx/model_fp16.onnx"]
    assert "matches no model" in cleave("compile", source, "--part", "bnb4", status=1).stderr
    assert "for a folder" in cleave("compile", source / names[0], "--part", ".", status=2).stderr


def test_transformers_js_is_told_of_a_new_data_file(tmp_path):
    source = folder_of(tmp_path / "m", "config.json", "onnx/model.onnx", "onnx/model_q4.onnx")
    cleave("compile", source, "-o", tmp_path / "out", "--weights", "beside", "--target", "onnx")
    assert (tmp_path / "out/onnx/model.onnx_data").exists()
    declared = {"use_external_data_format": {"model.onnx": 1, "model_q4.onnx": 0}}
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config == {"name": "config.json", "transformers.js_config": declared}


def sharing_one_file(folder, **activations):
    folder_of(folder, "config.json")
    for name, activation in activations.items():
        (folder / "shared.bin").unlink(missing_ok=True)
        save(layer(activation), folder / f"{name}.onnx", save_as_external_data=True, location="shared.bin")
    return folder


@pytest.mark.parametrize("flags", [(), ("--require-kernels",), ("--target", "onnx")])
def test_parts_that_share_weights_keep_sharing_them(tmp_path, flags):
    source, result = sharing_one_file(tmp_path / "m", first="Relu", second="Tanh"), tmp_path / "out"
    cleave("compile", source, "-o", result, *flags)
    assert files_in(result) == files_in(source)
    assert (result / "shared.bin").stat().st_size < 1.1 * (source / "shared.bin").stat().st_size
    for name in ("first.onnx", "second.onnx"):
        assert bool(onnx.load(result / name).functions) == (flags == ())
        assert_close(run_model(result / name, FEED, kernels=True), run_model(source / name, FEED))
        cleave("compare", source / name, result / name)


def test_a_copied_model_keeps_the_weights_that_a_compiled_one_read_too(tmp_path):
    source, result = sharing_one_file(tmp_path / "m", a="Relu", b="Tanh", b_fp16="Neg"), tmp_path / "out"
    cleave("compile", source, "-o", result)
    for name in ("a.onnx", "b.onnx", "b_fp16.onnx"):
        assert_close(run_model(result / name, FEED), run_model(source / name, FEED))


def test_a_folder_of_one_model_takes_every_option_and_every_command(tmp_path):
    source, result = folder_of(tmp_path / "m", "config.json", "onnx/model.onnx", "onnx/model_O2.onnx"), tmp_path / "out"
    np.savez(tmp_path / "in.npz", **FEED)
    cleave("compile", source, "-o", result, "--data", tmp_path / "in.npz", "--input", "x[3,64]")
    assert cleave_json("inspect", result)["models"][0]["inputs"][0]["type"] == "f32[3,64]"
    cleave("compare", source, result, "--data", tmp_path / "in.npz")
    several = folder_of(tmp_path / "several", "a.onnx", "b.onnx")
    assert "has 2 models" in cleave("inspect", several, status=1).stderr


def test_a_folder_of_safetensors_gets_the_command_that_exports_it(tmp_path):
    source = folder_of(tmp_path / "my model", "config.json", "model.safetensors")
    message = cleave("compile", source, "-o", tmp_path / "new" / "out", status=1).stderr
    assert f"optimum-cli export onnx --model '{source}' '{source}-onnx'" in message
    assert not (tmp_path / "new").exists()
    message = cleave("compile", folder_of(source, "modules.json"), status=1).stderr
    assert f"--task feature-extraction '{source}/onnx'" in message


def test_a_failed_compile_leaves_none_of_the_folders_that_it_made(tmp_path):
    source = save(layer(), tmp_path / "model.onnx")
    cleave("compile", source, "-o", tmp_path / "a/b/out.onnx", "--data", tmp_path / "missing.npz", status=1)
    assert not (tmp_path / "a").exists()
    cleave("compile", source, "-o", tmp_path / "a/b/out.onnx")
    assert files_in(tmp_path / "a") == {"b/out.onnx", "b/out.onnx.data"}


HUB = """
import fnmatch, shutil
from pathlib import Path

HERE = Path(__file__).parent

def list_repo_files(repository, revision):
    if (repository, revision) != ("owner/name", "v1"):
        raise OSError(f"there is no {repository} at {revision}")
    return [str(path.relative_to(HERE / "remote")) for path in (HERE / "remote").rglob("*") if path.is_file()]

def snapshot_download(repository, revision, allow_patterns):
    for name in list_repo_files(repository, revision):
        if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
            (HERE / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(HERE / "remote" / name, HERE / "cache" / name)
    return str(HERE / "cache")
"""


def test_only_what_is_needed_is_fetched_from_the_hub(tmp_path):
    """A module of the same name stands in for huggingface_hub."""
    needed = {"config.json", "onnx/model.onnx", "2_Dense/model.safetensors", "voices/a[1].bin"}
    unneeded = [
        "onnx/model_q4.onnx",
        "onnx/model_q4.onnx_data",
        "model.safetensors",
        "pytorch_model.bin",
        ".gitattributes",
    ]
    folder_of(tmp_path / "remote", *needed, *unneeded)
    folder_of(tmp_path / "cache", "from_another_program.json")
    (tmp_path / "huggingface_hub.py").write_text(HUB)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path), "CLEAVE_PYTHON": sys.executable}}
    cleave("compile", "hf:owner/name@v1", **options)
    assert files_in(tmp_path / "cache") == needed | {"from_another_program.json"}
    assert files_in(tmp_path / "name.cleave") == needed
    assert operators(tmp_path / "name.cleave/onnx/model.onnx") == ["Linear"]
    assert "there is no owner/other" in cleave("compile", "hf:owner/other", status=1, **options).stderr
    (tmp_path / "huggingface_hub.py").write_text("import missing_package")
    assert "cleave-ml[hub]" in cleave("inspect", "hf:owner/name", status=1, **options).stderr
