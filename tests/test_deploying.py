"""A result takes its weights and the kernels with it, and the manual's lines for C and onnxruntime-genai run."""

import re
import subprocess
import sys
from pathlib import Path

import decoders
import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, assert_close, cleave, kernels_path, make_model, noise, open_session, run_model, save

FEED = {"x": noise(3, 64)}


@pytest.fixture
def source(tmp_path):
    model = make_model("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    return save(model, tmp_path / "source.onnx")


def metadata_of(path):
    entries = onnx.load(path, load_external_data=False).metadata_props
    assert len({entry.key for entry in entries}) == len(entries)
    return {entry.key: entry.value for entry in entries}


def manual_code(heading, language):
    section = (ROOT / "docs/deploying.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def test_weights_go_where_they_are_asked_to(tmp_path, source):
    result = tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--weights", "beside")
    assert (tmp_path / "result.onnx.data").exists()
    cleave("compile", source, "-o", result, "--weights", "inside")
    assert not (tmp_path / "result.onnx.data").exists()
    assert_close(run_model(result.read_bytes(), FEED, kernels=True), run_model(source, FEED))
    assert "is for ONNX" in cleave("compile", source, "-o", tmp_path / "a.xml", "--weights", "inside", status=2).stderr


def test_a_result_that_requires_the_kernels_loads_only_with_them(tmp_path, source):
    result = tmp_path / "service" / "result.onnx"
    advice = cleave("compile", source, "-o", result, "--require-kernels", "--copy-kernels").stdout
    library = result.with_name("libcleave_ops.so")
    assert str(library) in advice
    assert library.read_bytes() == Path(kernels_path()).read_bytes()
    with pytest.raises(Exception, match=r"ai\.cleave:Linear.* is not a registered function"):
        open_session(result)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    assert_close(onnxruntime.InferenceSession(result, options).run(None, FEED), run_model(source, FEED))

    np.savez(tmp_path / "in.npz", **FEED)
    cleave("run", result, "--data", tmp_path / "in.npz")
    assert "--require-kernels" in cleave("compile", result, "-o", tmp_path / "again.onnx", status=1).stderr
    assert "only the target cpu" in cleave("compile", source, "--target", "onnx", "--copy-kernels", status=2).stderr


def test_the_metadata_says_what_made_a_file_and_what_it_needs(tmp_path, source):
    version = cleave("--version").stdout.split()[1]
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    cleave("compile", source, "-o", first)
    assert metadata_of(first) == {"cleave.version": version, "cleave.target": "cpu", "cleave.kernels": "optional"}
    cleave("compile", first, "-o", second, "--target", "onnx")
    assert metadata_of(second) == {}
    cleave("compile", first, "-o", second, "--require-kernels")
    assert metadata_of(second)["cleave.kernels"] == "required"


C_MAIN = """
#include <stdio.h>
int main(void) {
  const OrtApi* ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  if (ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &env) || ort->CreateSessionOptions(&options)) return 2;
  const OrtStatus* status = open_compiled(ort, env, options, &session);
  puts(status ? ort->GetErrorMessage(status) : "opened");
  return 0;
}"""


def test_the_manuals_c_opens_a_result(tmp_path, source):
    cleave("compile", source, "-o", tmp_path / "fast.onnx", "--require-kernels", "--copy-kernels")
    (tmp_path / "main.c").write_text(manual_code("C", "c") + C_MAIN)
    (runtime,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    libraries = subprocess.check_output([sys.executable, ROOT / "cmake/deps.py"], text=True).strip()
    headers = f"-I{libraries}/include/onnxruntime/core/session"
    subprocess.run(["gcc", "main.c", headers, "libonnxruntime.so.1", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True) == "opened\n"


def test_the_manuals_onnxruntime_genai_opens_a_folder(tmp_path):
    decoders.write_folder(tmp_path / "chat")
    cleave("compile", tmp_path / "chat", "-o", tmp_path / "chat-fast", "--require-kernels")
    subprocess.run([sys.executable, "-c", manual_code("onnxruntime-genai", "python")], cwd=tmp_path, check=True)
