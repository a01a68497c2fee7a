"""Published models go through compiled folders into their own libraries, by the manual's lines."""

import re
import subprocess

import cleave
import numpy as np
import onnx
import onnxruntime
import pytest


def follow_manual(root, heading):
    """Runs a section's commands and code in the current folder, and returns the code's variables."""
    section = (root / "docs/deploying.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    variables = {}
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL):
        if kind == "sh":
            # Such a result loads only if the library really passes the kernels on.
            commands = code.replace("cleave compile", "cleave compile --require-kernels")
            subprocess.run(["bash", "-ec", commands], check=True)
        else:
            exec(code, variables)
    return variables


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # transformers refuses the Keras that comes with this environment's TensorFlow.
    monkeypatch.setenv("USE_TF", "0")


def test_python_needs_only_the_kernels_package(root, dense, x):
    model, reference = dense
    cleave.compile(model, "fast.onnx", require_kernels=True).save("copy.onnx")
    session = follow_manual(root, "Python")["session"]
    np.testing.assert_allclose(session.run(None, {"x": x})[0], reference(x), atol=1e-4)
    assert not onnx.load("copy.onnx").functions
    given = onnxruntime.SessionOptions()
    assert cleave.session_options(given) is given
    onnxruntime.InferenceSession("copy.onnx", given)


def test_minilm_embeds_as_its_source_does(root):
    from sentence_transformers import SentenceTransformer

    sentences = ["A cat sits on the mat", "Interest rates rose for the third time in a year"]
    actual = follow_manual(root, "sentence-transformers")["model"].encode(sentences)
    expected = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(sentences)
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_whisper_decodes_as_its_source_does(root):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    compiled = follow_manual(root, "Optimum")["model"]
    seconds = np.arange(48000) / 16000
    sound = np.sin(2 * np.pi * 300 * seconds * (1 + seconds)) * np.sin(9 * seconds) ** 2
    features = AutoProcessor.from_pretrained("whisper")(sound, sampling_rate=16000, return_tensors="pt").input_features
    settings = {"min_new_tokens": 8, "max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    actual = compiled.generate(features, language="en", **settings)
    expected = ORTModelForSpeechSeq2Seq.from_pretrained("whisper-onnx").generate(features, language="en", **settings)
    assert actual.sequences.tolist() == expected.sequences.tolist()
    np.testing.assert_allclose(np.stack(actual.logits), np.stack(expected.logits), atol=5e-3)
