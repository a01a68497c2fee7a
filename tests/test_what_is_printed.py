"""A model's names stay text, and the summary claims only what is in the file."""

import numpy as np
import pytest
from support import cleave, cleave_json, make_model, noise, operators, save

DENSE = (
    "(float[N,64] x) => (float[N,64] outQQ) { [nodeQQ] h = MatMul(x, w)  r = RandomNormalLike(h)  outQQ = Add(h, r) }"
)
SWISH = "(float[4,8] x) => (float[4,8] y) { g = Sigmoid(x)  y = Mul(x, g) }"


def with_ending(tmp_path, ending):
    """A model in which the names of a node, a size and an output end in these bytes."""
    filler = "Q" * len(ending)
    model = make_model(DENSE.replace("QQ", filler).replace("[N,", f"[size{filler},"), w=noise(64, 64))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString().replace(filler.encode(), ending))
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["inspect"], 0),
        (["compile", "--explain", "node"], 0),
        (["compile", "--strict"], 4),
        (["compile", "--dim", "sizeQ=1"], 1),
        (["split", "--devices", "cpu", "--explain", "node"], 0),
    ],
)
def test_a_name_cannot_drive_the_terminal(tmp_path, words, status):
    result = cleave(*words, with_ending(tmp_path, b"\x1b[2J\xc2\x9b\r\nverified"), status=status)
    text = result.stdout + result.stderr
    assert r"\x1b[2J" in text
    assert not {"\x1b", "\x9b"} & set(text)
    assert "\nverified" not in text


@pytest.mark.parametrize("ending", [b"caf\xe9", b'5" \\ wide'])
def test_bench_and_the_report_take_any_name(tmp_path, ending):
    model = with_ending(tmp_path, ending)
    assert cleave_json("bench", model, "--seconds", 0.01)["models"][0]["operators"]
    assert not cleave_json("compile", model, "--report", tmp_path / "page.html")["warnings"]
    assert "out" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_fusion_that_was_spelled_out_again_is_not_claimed(tmp_path):
    source, result = save(make_model(SWISH), tmp_path / "model.onnx"), tmp_path / "out.onnx"
    report = cleave_json("compile", source, "-o", result)
    assert ("swish" in report["fusions"]) == ("Sigmoid" not in operators(result))
    assert "swish" not in cleave("compile", source, "-o", result, "--target", "htp").stdout
    assert "fused: 1 swish" in cleave("compile", source, "-o", result, "--target", "onnx", "--opset", 24).stdout


def test_fast_says_when_it_narrows_nothing(tmp_path):
    source = save(make_model("(int32[4] x) => (int32[4] y) { y = Add(x, k) }", k=np.int32(3)), tmp_path / "m.onnx")
    assert "narrowed no layer" in cleave("compile", source, "--precision", "fast").stderr
    dense = save(make_model("(float[4,64] x) => (float[4,64] y) { y = MatMul(x, w) }", w=noise(64, 64)), source)
    assert not cleave("compile", dense, "--precision", "fast").stderr
