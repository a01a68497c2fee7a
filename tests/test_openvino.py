"""Models written as OpenVINO IR give the right answers in OpenVINO."""

import os

import numpy as np
import onnx
import pytest
from cases import assert_same_arrays, case_names, load_case, named_results
from ir_support import core, layer_types, layers, load_ir, recorded_options
from support import DECODER, cleave, cleave_json, make_model, noise, open_session, save

WITHOUT_OPENVINO = {**os.environ, "CLEAVE_OPENVINO_LIB": "/absent/libopenvino_c.so"}
# OpenVINO's CPU plugin divides integers as floats.
LEFT_OUT = "unsupported", "extreme_integers"
CASES = [(kind, name) for kind in ("tensorflow", "mxnet") for name in case_names(kind) if name not in LEFT_OUT]


def as_ir(model, tmp_path, *flags):
    cleave("compile", save(model, tmp_path / "model.onnx"), "-o", tmp_path / "model.xml", *flags)
    return tmp_path / "model.xml"


def assert_same_in_both(tmp_path, *feeds):
    source, result = named_results(open_session(tmp_path / "model.onnx")), load_ir(tmp_path / "model.xml")
    for feed in feeds:
        assert_same_arrays(result(feed), source(feed))


@pytest.mark.parametrize(("framework", "name"), CASES)
def test_the_answers_are_the_frameworks(tmp_path, framework, name):
    case = load_case(framework, name)
    case.check(load_ir(case.compile(tmp_path / "model.xml", "--no-verify")))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "decoder.xml"
    assert cleave_json("compile", DECODER, "-o", path)["verification"]["status"] == "verified"
    return path


def test_fused_operators_are_openvinos_own_and_sizes_stay_open(decoder):
    assert {"GroupNormalization", "Swish"} <= set(layer_types(decoder))
    assert core().read_model(decoder).input().partial_shape.is_dynamic


@pytest.mark.parametrize("scale", [0.5, 0.3])
@pytest.mark.parametrize("masking", ["Identity(scaled)", "Add(scaled, bias)", "Where(keep, scaled, lowest)"])
def test_a_transformer_block(tmp_path, scale, masking):
    text = f"""(float[B,2,T,4] q, float[B,2,T,4] k, float[B,2,T,4] v, float[T,T] bias, bool[B,1,1,T] keep)
    => (float[B,2,T,4] y) {{
      keys = Transpose<perm = [0,1,3,2]>(k)  scores = MatMul(q, keys)  scaled = Mul(scores, scale)  masked = {masking}
      weights = Softmax(masked)  mixed = MatMul(weights, v)  normed = LayerNormalization(mixed, gain)  y = Gelu(normed)
    }}"""
    model = make_model(text, 20, scale=np.float32(scale), lowest=np.float32(-np.inf), gain=noise(4))
    assert {"ScaledDotProductAttention", "MVN", "Gelu"} <= set(layer_types(as_ir(model, tmp_path)))
    feed = {name: noise(3, 2, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    assert_same_in_both(tmp_path, feed | {"bias": noise(5, 5), "keep": (noise(3, 1, 1, 5) > 0) | (np.arange(5) == 0)})


def test_run_bench_compare_and_inspect_take_an_ir(decoder, tmp_path):
    name = open_session(DECODER).get_inputs()[0].name
    feed = {name: noise(1, 4, 5, 6)}
    np.savez(tmp_path / "in.npz", **feed)
    cleave("run", decoder, "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert_same_arrays(dict(np.load(tmp_path / "out.npz")), named_results(open_session(DECODER))(feed))
    assert cleave_json("compare", DECODER, decoder)["status"] == "verified"
    assert cleave_json("compare", decoder, DECODER)["status"] == "verified"
    timing = cleave_json("bench", decoder, "--dim", "height=8,width=8", "--seconds", "0.05")["models"][0]
    assert timing["min_ms"] > 0
    assert "Convolution" in [operator["name"] for operator in timing["operators"]]
    assert "GroupNormalization" in cleave("inspect", decoder).stdout
    assert "does not compile" in cleave("compile", decoder, "-o", tmp_path / "back.onnx", status=1).stderr


def test_without_openvino_the_same_ir_is_written_and_said_not_to_have_run(decoder, tmp_path):
    result = cleave("compile", DECODER, "-o", tmp_path / "decoder.xml", env=WITHOUT_OPENVINO)
    assert "the IR itself was not run" in result.stdout
    for ending in (".xml", ".bin"):
        assert (tmp_path / "decoder").with_suffix(ending).read_bytes() == decoder.with_suffix(ending).read_bytes()
    assert "cleave-ml[openvino]" in cleave("bench", decoder, env=WITHOUT_OPENVINO, status=1).stderr


def test_a_damaged_ir(decoder, tmp_path):
    (tmp_path / "model.xml").write_bytes(decoder.read_bytes())
    assert "model.bin is missing or cut short" in cleave("inspect", tmp_path / "model.xml", status=1).stderr
    (tmp_path / "model.xml").write_bytes(decoder.read_bytes()[:3000])
    assert "cannot read" in cleave("inspect", tmp_path / "model.xml", status=1).stderr
    (tmp_path / "model.xml").write_text('<?xml version="1.0"?><net name="old" version="5"/>')
    assert "IR version 5" in cleave("inspect", tmp_path / "model.xml", status=1).stderr


def test_fp16_spares_weights_that_would_overflow_or_vanish(tmp_path):
    text = "(float[2,32] x) => (float[2,32] a, float[2,32] b, float[2,32] c, float[2,32] d) {"
    text += "a = MatMul(x, plain)  b = MatMul(x, huge)  c = MatMul(x, faint)  [exempt] d = MatMul(x, kept) }"
    weights = {"plain": 1, "huge": 1e5, "faint": 1e-8, "kept": 1}
    model = make_model(text, **{name: scale * noise(32, 32, seed=i) for i, (name, scale) in enumerate(weights.items())})
    path = as_ir(model, tmp_path, "--precision", "fp16", "--keep-fp32", "exempt")
    stored = {
        layer.get("name"): layer.find("data").get("element_type")
        for layer in layers(path)
        if layer.get("type") == "Const"
    }
    assert stored == {"plain_compressed": "f16", "huge": "f32", "faint": "f32", "kept": "f32"}
    assert recorded_options(path) == {"input_model": "model.onnx", "precision": "fp16", "keep_fp32": "exempt"}
    x = noise(2, 32)
    rounded = noise(32, 32).astype(np.float16).astype(np.float32)
    np.testing.assert_allclose(load_ir(path)({"x": x})["a"], x @ rounded, atol=1e-5)


def test_names_survive_and_a_constant_is_stored_once(tmp_path):
    text = """(float[N,64] x, bool c) => (float[N,64] y, float[N,64] twin, float[N,64] copy, float[2] fixed) {
      inner = MatMul(x, w)
      y = If(c) <then_branch = a () => (t) { t = MatMul(inner, w) }, else_branch = b () => (e) { e = Neg(inner) }>
      twin = Identity(y)  copy = Identity(x)  fixed = Identity(pair)
    }"""
    model = make_model(text, w=noise(64, 64) / 8, pair=noise(2))
    model.graph.output[1].name = model.graph.node[2].output[0] = 'a,b<"c">'
    path = as_ir(model, tmp_path)
    assert_same_in_both(tmp_path, *({"x": noise(3, 64), "c": np.array(c)} for c in (True, False)))
    assert path.with_suffix(".bin").stat().st_size < 64 * 64 * 4 + 100
    assert any(port.get("names") == "inner" for layer in layers(path) for port in layer.iter("port"))


def test_a_loop_with_a_condition_a_capture_and_a_stacked_output(tmp_path):
    text = """(float[3] x, int64 n) => (float[3] last, float[?,3] all) {
      go = Constant<value = bool {1}>()
      last, all = Loop(n, go, x) <body = b (int64 i, bool c, float[3] s) => (bool more, float[3] next, float[3] row) {
        step = Cast<to = 1>(i)  grown = Add(s, step)  next = Add(grown, x)  row = Mul(next, x)
        top = ReduceMax<keepdims = 0>(next)  limit = Constant<value = float {20}>()  more = Less(top, limit)
      }>
    }"""
    as_ir(make_model(text), tmp_path)
    assert_same_in_both(tmp_path, *({"x": noise(3), "n": np.array(n)} for n in (1, 4, 50)))


def test_all_that_openvino_lacks_is_listed(tmp_path):
    model = make_model(
        "(float[3,3] x) => (float y, float[3,3] z) { y = Det(x)  z = acme.Blur(x) }", imports=', "acme": 1'
    )
    onnx.save(model, tmp_path / "model.onnx")
    message = cleave("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.xml", status=1).stderr
    assert "Det" in message
    assert "acme.Blur" in message
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert ".xml" in cleave("compile", DECODER, "-o", tmp_path / "x.onnx", "--target", "openvino", status=2).stderr
