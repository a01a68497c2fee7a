"""--precision w8a16, and sources that are quantised already, on the HTP's simulator."""

import json

import numpy as np
import onnx
import pytest
from support import cleave, cleave_json, make_model, noise, operators, run_model, save

pytest.importorskip("onnxruntime_qnn")

LAYERS = """(float[32,64] x) => (float[32,64] y) {
    [first] a = MatMul(x, u)  b = Tanh(a)  [second] c = MatMul(b, v)  d = Tanh(c)  [third] y = MatMul(d, w) }"""
WEIGHTS = {name: noise(64, 64, seed=seed) / 8 for seed, name in enumerate("uvw")}


class Case:
    """A model with four samples to calibrate on, and a fifth to measure on."""

    def __init__(self, folder, text, sample=None, opset=21, imports="", **constants):
        self.folder, self.manifest = folder, folder / "parts.json"
        model = make_model(text, opset, imports, **constants)
        self.model = save(model, folder / "model.onnx")
        shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in model.graph.input}
        feeds = [
            {name: noise(*shape, seed=10 * seed + len(name) + 100) for name, shape in shapes.items()}
            | (sample(seed) if sample else {})
            for seed in range(5)
        ]
        (folder / "samples").mkdir()
        for index, feed in enumerate(feeds[:4]):
            np.savez(folder / "samples" / f"{index}.npz", **feed)
        self.feed = feeds[4]
        np.savez(folder / "test.npz", **self.feed)
        self.data = "--data", folder / "samples"
        self.arguments = "split", self.model, "-o", self.manifest, *self.data

    def split(self, *options):
        return cleave_json(*self.arguments, "--precision", "w8a16", *options)

    def db(self, *options, result=None):
        """On the fifth sample, and measured apart from the planner."""
        out = self.folder / "out.npz"
        cleave("run", result or self.manifest, "--data", self.folder / "test.npz", "-o", out, *options)
        pairs = zip(run_model(self.model, self.feed), np.load(out).values(), strict=True)
        return min(20 * np.log10(np.linalg.norm(want) / np.linalg.norm(want - got + 1e-20)) for want, got in pairs)

    def integers(self, shape):
        """The first quantised constant of this shape on the HTP."""
        model = onnx.load(next(self.folder.glob("parts.s*.htp.onnx")))
        return next(onnx.numpy_helper.to_array(x) for x in model.graph.initializer if tuple(x.dims) == shape)


def formats(report):
    return {layer["node"].split('"')[1]: layer["format"] for layer in report["quantisation"]["layers"]}


def devices(report):
    return [segment["device"] for segment in report["segments"]]


def assert_right_at_once(case, report, least_db=35):
    """The simulator has confirmed the first plan, so the model of its arithmetic was right."""
    assert (devices(report), report["simulator_runs"]) == (["htp"], 1)
    assert case.db() > least_db


def test_layers_get_bytes_with_a_scale_for_each_channel_and_biases_that_fit(tmp_path):
    text = """(float[1,8,12,12] x) => (float[1,16] y) {
        [conv] a = Conv<pads=[1,1,1,1]>(x, w, bias)  b = Relu(a)  [depthwise] c = Conv<group=16>(b, taps)
        [up] d = ConvTranspose<strides=[2,2], group=2>(c, spread)  e = GlobalMaxPool(d)  f = Flatten(e)
        [head] y = Gemm<transB=1>(f, head, bias) }"""
    w = noise(16, 8, 3, 3) / 8
    # A dead channel, whose bias would overflow int32 at the scale of its weights.
    w[3] *= 1e-7
    constants = {"taps": noise(16, 1, 3, 3), "spread": noise(16, 8, 2, 2), "head": noise(16, 16)}
    case = Case(tmp_path, text, w=w, bias=abs(noise(16)) + 1, **constants)
    report = case.split()
    assert formats(report) == dict.fromkeys(["conv", "depthwise", "up", "head"], "w8a16")
    assert_right_at_once(case, report)
    assert case.integers((16, 8, 3, 3)).dtype == np.int8
    assert "Relu" not in operators(tmp_path / "parts.s0.htp.onnx")
    assert json.loads(case.manifest.read_text())["target"]["precision"] == "w8a16"
    assert cleave_json("compare", case.model, case.manifest, *case.data)["status"] == "verified"


@pytest.mark.parametrize(("fill", "soc"), [(-3.4e38, "SM8750"), (-1e4, "SM8750"), (-np.inf, "SM8450")])
def test_attention_and_norms_keep_16_bits(tmp_path, fill, soc):
    text = """(float[4,32,16] q, float[4,16,32] keys) => (float[4,32,16] y) {
        n = LayerNormalization(q, gain, shift)  s = MatMul(n, keys)  m = Add(s, mask)  p = Softmax(m)
        o = MatMul(p, q)  y = Gelu(o) }"""
    mask = np.triu(np.full((32, 32), fill, np.float32), 1)
    case = Case(tmp_path, text, gain=noise(16) / 4, shift=noise(16, seed=1), mask=mask)
    report = case.split("--soc", soc, "--min-db", 52)
    # With a second factor in 8 bits it would be below 45.
    assert_right_at_once(case, report, 52)
    reasons = " ".join(layer["reason"] for layer in report["quantisation"]["layers"])
    assert ("no products of two 16-bit integers" in reasons) == (soc == "SM8450")


def test_forms_that_the_simulator_gets_wrong_are_avoided(tmp_path):
    """A SiLU of a sum, and scalars that all round to the same integer."""
    text = """(float[1,32,8,8] x, float[1,32,8,8] skip) => (float[1,32,8,8] y) {
        a = Add(x, skip)  g = Sigmoid(a)  b = Mul(a, g)  c = Add(b, three)  d = Log(c)  e = Add(d, seven)
        y = Sqrt(e) }"""
    case = Case(tmp_path, text, three=np.float32(3), seven=np.float32(7))
    assert_right_at_once(case, case.split(), 55)


def test_a_group_normalisation_of_a_skip_connection_is_not_fused(tmp_path):
    text = """(float[1,32,8,8] x) => (float[1,32,8,8] y) {
        skip = Conv(x, u)  deep = Conv(skip, v)  both = Concat<axis=1>(deep, skip)
        normed = GroupNormalization<num_groups=32>(both, gain, shift)  y = Conv(normed, w) }"""
    weights = {"u": noise(32, 32, 1, 1) / 6, "v": noise(64, 32, 1, 1) / 6, "w": noise(32, 96, 1, 1)}
    case = Case(tmp_path, text, gain=1 + noise(96) / 8, shift=noise(96, seed=1) / 8, **weights)
    assert_right_at_once(case, case.split())


def test_compensating_beats_rounding_to_the_nearest(tmp_path):
    def smooth_image(seed):
        return {"x": np.cumsum(np.cumsum(noise(1, 8, 24, 24, seed=seed), 2), 3) / 12}

    text = "(float[1,8,24,24] x) => (float[1,16,12,12] y) { y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) }"
    w = noise(16, 8, 3, 3)
    case = Case(tmp_path, text, smooth_image, w=w)
    case.split()
    steps = abs(w).max((1, 2, 3), keepdims=True) / 127
    nearest = save(make_model(text, w=np.round(w / steps) * steps), tmp_path / "nearest.onnx")
    assert case.db() > case.db(result=nearest) + 4


def test_a_large_channel_with_small_weights_is_equalised(tmp_path):
    text = "(float[64,32] x) => (float[64,24] y) { a = MatMul(x, u)  b = Relu(a)  y = MatMul(b, v) }"
    u, v = noise(32, 48), noise(48, 24)
    u[:, 5] *= 40
    v[5] /= 40
    case = Case(tmp_path, text, u=u, v=v)
    assert set(formats(case.split()).values()) == {"w8a16"}
    assert abs(case.integers((48, 24))[5]).max() > 20
    assert case.db() > 39


def test_the_fewest_layers_get_wider_weights_and_everything_says_so(tmp_path):
    u, v = WEIGHTS["u"].copy(), WEIGHTS["v"].copy()
    # The large weights of a silent channel take the range of every column.
    u[:, 0], v[0] = 0, 4
    case = Case(tmp_path, LAYERS, **WEIGHTS | {"u": u, "v": v})
    report = case.split("--report", tmp_path / "page.html", "--explain", "second")
    assert formats(report) == {"first": "w8a16", "second": "w16a16", "third": "w8a16"}
    assert report["db"] >= 35
    assert report["placements"][0]["reason"].startswith("w16a16, since")
    manifest = json.loads(case.manifest.read_text())
    assert [entry["node"] for entry in manifest["target"]["widened"]] == ['MatMul "second"']
    assert 'MatMul "second"' in manifest["segments"][0]["reasons"][0]
    assert "w16a16" in (tmp_path / "page.html").read_text()


def test_a_layer_that_only_the_simulator_shows_to_be_wrong_gets_fp16(tmp_path):
    u, v = WEIGHTS["u"].copy(), WEIGHTS["v"].copy()
    # Large weights that cancel. The CPU multiplies them exactly, and the HTP drops the products' lowest bits.
    u[:, 1], v[0], v[1] = u[:, 0], 30, -30
    case = Case(tmp_path, LAYERS, **WEIGHTS | {"u": u, "v": v})
    report = case.split()
    assert formats(report) == {"first": "w8a16", "second": "fp16", "third": "w8a16"}
    assert "on the htp" in report["segments"][0]["reasons"][0]
    assert case.db() > 35


def test_a_tensor_that_integers_cannot_hold_gets_fp16(tmp_path):
    def with_an_outlier(seed):
        x = noise(32, 64, seed=seed)
        x[0, 0] = 20000
        return {"x": x}

    text = "(float[32,64] x) => (float[32,64] y) { [squash] a = Tanh(x)  [layer] y = MatMul(a, w) }"
    case = Case(tmp_path, text, with_an_outlier, w=WEIGHTS["w"])
    report = case.split()
    assert formats(report) == {"squash": "fp16", "layer": "w8a16"}
    assert_right_at_once(case, report)


def test_what_fp16_cannot_hold_either_goes_to_the_cpu_and_hands_on_integers(tmp_path):
    text = """(float[32,64] x) => (float[32,64] y) {
        [centre] a = Sub(x, offset)  [squash] b = Tanh(a)  [layer] y = MatMul(b, w) }"""
    case = Case(
        tmp_path, text, lambda seed: {"x": noise(32, 64, seed=seed) + 9000}, offset=np.float32(9000), w=WEIGHTS["w"]
    )
    report = case.split()
    assert devices(report) == ["cpu", "htp"]
    assert formats(report) == {"centre": "fp32", "layer": "w8a16"}
    manifest = json.loads(case.manifest.read_text())
    assert [manifest["tensors"][name]["type"] for name in manifest["segments"][0]["outputs"]] == ["u16"]
    assert case.db() > 35


def test_what_the_htp_fails_on_in_any_format_goes_to_the_cpu_in_floats(tmp_path):
    case = Case(tmp_path, LAYERS, **WEIGHTS)
    report = case.split("--deadline", 0.001)
    assert (devices(report), set(formats(report).values())) == (["cpu"], {"fp32"})
    assert "gave no answer" in report["segments"][0]["reasons"][0]
    assert case.db() > 100


def test_a_second_factor_from_the_cpu_arrives_in_uint16(tmp_path):
    text = """(float[1,32,8,8] x, float[1,32,8,8] keys) => (float[1,32,8,8] y) {
        [host] k = Tanh(keys)  y = MatMul(x, k) }"""
    report = Case(tmp_path, text).split("--place", "host=cpu")
    assert (devices(report), report["simulator_runs"]) == (["cpu", "htp"], 1)
    assert operators(tmp_path / "parts.s0.cpu.onnx") == ["Tanh", "QuantizeLinear"]


def test_a_timestep_beyond_the_samples_is_not_clipped(tmp_path):
    text = """(float[1] t, float[32,64] x) => (float[32,64] y) {
        a = Mul(t, frequencies)  s = Sin(a)  m = Add(x, s)  y = MatMul(m, w) }"""
    timesteps = [1, 50, 100, 200, 901]
    frequencies = np.geomspace(1, 1e-4, 64, dtype="f4")
    case = Case(
        tmp_path, text, lambda seed: {"t": np.float32([timesteps[seed]])}, frequencies=frequencies, w=WEIGHTS["w"]
    )
    assert devices(case.split()) == ["cpu", "htp"]
    assert case.db() > 38


def test_a_layer_on_the_cpu_between_integers_keeps_its_digits(tmp_path):
    text = (
        """(float[1,32,8,8] x) => (float[1,32,8,8] y) { [in] a = Tanh(x)  [mid] b = Conv(a, w)  [out] y = Tanh(b) }"""
    )
    case = Case(tmp_path, text, w=noise(32, 32, 1, 1) / 6)
    assert devices(case.split("--place", "in|out=htp", "--place", "mid=cpu")) == ["htp", "cpu", "htp"]
    assert case.db() > 60


def test_every_sample_is_measured(tmp_path):
    """Only the third has angles that fp16 gets wrong."""
    text = """(float[1] t, float[64,64] x) => (float[64,64] y) {
        a = Mul(t, f)  s = Sin(a)  m = Add(x, s)  y = MatMul(m, w) }"""
    constants = {"f": np.geomspace(1, 1e-4, 64, dtype="f4"), "w": WEIGHTS["w"]}
    case = Case(tmp_path, text, lambda seed: {"t": np.float32([901 if seed == 2 else 1])}, **constants)
    assert devices(cleave_json(*case.arguments)) == ["cpu", "htp"]


def test_an_accuracy_beyond_integers_falls_back_to_floats_or_writes_nothing(tmp_path):
    case = Case(tmp_path, LAYERS, **WEIGHTS)
    assert "work on the HTP" in cleave(*case.arguments, "--precision", "w8a16", "--min-db", 100, status=3).stderr
    assert not list(tmp_path.glob("parts*"))
    report = case.split("--min-db", 60)
    assert "w8a16" not in formats(report).values()
    assert "gave no layer 8-bit weights" in " ".join(report["warnings"])
    assert case.db() > 59


def test_compile_writes_one_file_that_keeps_to_its_error(tmp_path):
    case, result = Case(tmp_path, LAYERS, **WEIGHTS), tmp_path / "out.onnx"
    arguments = "compile", case.model, "-o", result, "--target", "htp", "--precision", "w8a16", *case.data
    report = cleave_json(*arguments, "--keep-fp32", "third")
    assert formats(report) == {"first": "w8a16", "second": "w8a16", "third": "fp16"}
    assert 1e-3 < report["quantisation"]["error"] <= 0.02
    assert case.db("--device", "htp", result=result) > 35
    assert cleave_json("compare", case.model, result, *case.data)["status"] == "verified"
    assert "16-bit weights" in cleave(*arguments, "--max-error", 1e-7, status=3).stderr
    again = "split", result, "--precision", "w8a16", *case.data
    assert "quantised already" in cleave(*again, status=1).stderr


def test_without_verification_the_plan_is_quantised_and_unproved(tmp_path):
    report = Case(tmp_path, LAYERS, **WEIGHTS).split("--no-verify")
    assert set(formats(report).values()) == {"w8a16"}
    assert report["db"] is None
    assert "unproved" in " ".join(report["warnings"])


def test_wrong_usage_is_named(tmp_path):
    case = Case(tmp_path, LAYERS, **WEIGHTS)
    assert "--data" in cleave("split", case.model, "--precision", "w8a16", status=2).stderr
    assert "device htp" in cleave(*case.arguments, "--precision", "w8a16", "--devices", "cpu", status=2).stderr
    assert "w8a16 is for htp" in cleave("compile", case.model, "--precision", "w8a16", *case.data, status=2).stderr


@pytest.mark.parametrize(("domain", "opset"), [("", 21), ("com.microsoft.", 17)])
def test_a_quantised_source_stays_on_the_htp_and_accurate(tmp_path, domain, opset):
    """It has an int8 gain, which is refused, a SiLU of a sum, and a product of two activations."""

    def rounded(result, x, encoding="scale, zero"):
        return f"{result}_q = {domain}QuantizeLinear({x}, {encoding}) {dequantised(result, f'{result}_q', encoding)}"

    def dequantised(result, x, encoding):
        return f"{result} = {domain}DequantizeLinear({x}, {encoding})"

    text = f"""(float[1,32,8,8] x, float[1,32,8,8] keys, float[1,32,8,32] values) => (float[1,32,8,32] y) {{
        {rounded("a", "x")} {rounded("k", "keys")} {dequantised("gain", "bytes", "gain_scale, gain_zero")}
        n = LayerNormalization(a, gain) {rounded("b", "n")}  sum = Add(b, k) {rounded("c", "sum")}
        gate = Sigmoid(c) {rounded("g", "gate", "unit, none")}  silu = Mul(c, g) {rounded("d", "silu")}
        {rounded("v", "values")} product = MatMul(d, v) {rounded("e", "product")}
        soft = com.microsoft.Gelu(e) {rounded("y", "soft")} }}"""
    constants = {"scale": np.float32(16 / 65535), "zero": np.uint16(30000), "unit": np.float32(2**-16)}
    constants |= {"none": np.uint16(0), "gain_scale": np.float32(0.01), "gain_zero": np.int8(0)}
    gain = np.int8([100, -90, 80, 127, 60, -128, 70, 110])
    case = Case(tmp_path, text, None, opset, ', "com.microsoft": 1', bytes=gain, **constants)
    # With a second factor in 8 bits it would be below 40.
    assert_right_at_once(case, cleave_json(*case.arguments), 48)


def test_quantised_norms_and_attention_get_their_accurate_spellings(tmp_path):
    def rounded(result, x):
        return f"{result}_q = QuantizeLinear({x}, scale, zero)  {result} = DequantizeLinear({result}_q, scale, zero)"

    text = f"""(float[1,8,16,16] x) => (float[1,8,16,16] y) {{
        {rounded("a", "x")}  group = GroupNormalization<num_groups=2>(a, gain, shift) {rounded("b", "group")}
        rms = RMSNormalization(b, last) {rounded("c", "rms")}  mixed = Attention(c, b, a) {rounded("y", "mixed")} }}"""
    constants = {"gain": noise(8), "shift": noise(8, seed=1), "last": noise(16) / 2}
    case = Case(tmp_path, text, None, 23, scale=np.float32(30 / 65535), zero=np.uint16(32000), **constants)
    assert_right_at_once(case, cleave_json(*case.arguments), 50)
    assert "GroupNormalization" not in operators(tmp_path / "parts.s0.htp.onnx")
