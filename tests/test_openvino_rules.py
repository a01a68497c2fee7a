"""OpenVINO's layers are made by rules, which --explain, --disable and bisection reach."""

import numpy as np
import pytest
from cases import assert_same_arrays, named_results
from ir_support import layer_types, load_ir
from support import cleave, cleave_json, make_model, noise, open_session, save

ATTENTION = """(float[1,2,5,4] q, float[1,2,5,4] k, float[1,2,5,4] v, bool[1,1,1,5] keep) => (float[1,2,5,4] y) {
  keys = Transpose<perm = [0,1,3,2]>(k)  scores = MatMul(q, keys)  masked = Where(keep, scores, fill)
  weights = Softmax(masked)  mixed = MatMul(weights, v)  normed = LayerNormalization(mixed, gain)  y = Gelu(normed)
}"""


def attention(tmp_path, fill=-np.inf):
    model = make_model(ATTENTION, 20, fill=np.float32(fill), gain=noise(4))
    return "compile", save(model, tmp_path / "model.onnx"), "-o", tmp_path / "model.xml"


def test_explain_tells_where_a_layer_was_made(tmp_path):
    report = cleave_json(*attention(tmp_path), "--no-verify", "--explain", "write-ir-attention")
    assert [bool(entry["reason"]) for entry in report["explanations"]] == [False]
    assert report["rewrites"]["write-ir-attention"] == report["fusions"]["attention"] == 1


def test_explain_tells_why_a_layer_was_not_made(tmp_path):
    report = cleave_json(*attention(tmp_path, fill=-3), "--no-verify", "--explain", "write-ir-attention")
    assert [entry["reason"] for entry in report["explanations"]] == ["its mask fills with a finite value"]
    assert "attention" not in report["fusions"]


@pytest.mark.parametrize(
    ("rule", "layer"),
    [
        ("write-ir-attention", "ScaledDotProductAttention"),
        ("write-ir-layer-norm", "MVN"),
        ("write-ir-activation", "Gelu"),
    ],
)
def test_a_disabled_layer_is_spelled_out(tmp_path, rule, layer):
    cleave(*attention(tmp_path), "--no-verify", "--disable", rule)
    fused = {"ScaledDotProductAttention", "MVN", "Gelu"}
    assert fused - set(layer_types(tmp_path / "model.xml")) == {layer}
    feed = {name: noise(1, 2, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    feed["keep"] = np.arange(5).reshape(1, 1, 1, 5) % 2 == 0
    expected = named_results(open_session(tmp_path / "model.onnx"))(feed)
    assert_same_arrays(load_ir(tmp_path / "model.xml")(feed), expected)


def test_a_rule_that_has_no_alternative_cannot_be_disabled(tmp_path):
    assert "cannot be disabled" in cleave(*attention(tmp_path), "--disable", "write-ir-math", status=2).stderr


def test_the_layers_are_a_stage_of_this_target_alone(tmp_path):
    command = attention(tmp_path)
    assert "opset6.MVN" in cleave(*command, "--no-verify", "--print-after", "layers").stdout
    assert "the stages are" in cleave(*command[:2], "--print-after", "layers", status=2).stderr


def test_bisection_finds_the_node_that_openvino_computes_otherwise(tmp_path):
    text = """(int32[64] a, int32[64] b) => (int32[64] y) {
      sum = Add(a, b)  larger = Add(sum, b)  [inexact] quotient = Div(larger, b)
      moved = Sub(quotient, a)  y = Neg(moved)
    }"""
    source = save(make_model(text), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", a=np.arange(2**30, 2**30 + 64, dtype=np.int32), b=np.full(64, 3, np.int32))
    command = "compile", source, "-o", tmp_path / "model.xml", "--data", tmp_path / "in.npz"
    cleave(*command)
    message = cleave(*command, "--disable", "make-integers-exact", status=3).stderr
    assert 'write-ir-math, at Div "inexact"' in message
