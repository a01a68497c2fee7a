"""Each output and each set of inputs is judged for itself, and only what was shown passes for success."""

import numpy as np
import pytest
from support import ROOT, cleave, cleave_json, make_model, noise, run_model, save

RANDOM = "(float[4] x) => (float[4] y) { r = RandomUniformLike(x)  y = Add(x, r) }"
# ONNX Runtime has no Neg for bfloat16, and the two cancel.
UNLOADABLE = "(float[4] x) => (float[4] y) { a = Cast<to=16>(x)  b = Neg(a)  c = Neg(b)  y = Cast<to=1>(c) }"


def write(tmp_path, text, name="model.onnx", **options):
    return save(make_model(text, **options), tmp_path / name)


def arrays(tmp_path, name, **contents):
    np.savez(tmp_path / name, **contents)
    return tmp_path / name


def test_compare_exits_with_4_and_says_why_even_when_quiet(tmp_path):
    other = write(tmp_path, "(float[4] x) => (float[4] y) { y = Neg(x) }", "other.onnx")
    assert "is random" in cleave("compare", write(tmp_path, RANDOM), other, "--quiet", status=4).stderr


@pytest.mark.parametrize(
    ("command", "output"), [(["compile"], "out.onnx"), (["split", "--devices", "cpu"], "out.json")]
)
def test_an_inconclusive_result_is_announced_and_with_strict_not_written(tmp_path, command, output):
    words = (*command, write(tmp_path, RANDOM), "-o", tmp_path / output)
    assert "is random" in cleave(*words, "--strict", status=4).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    cleave(*words, "--strict", "--no-verify", status=2)
    for flag in ("--quiet", "--json"):
        assert "inconclusive" in cleave(*words, flag).stderr


def test_an_inconclusive_result_does_not_replace_its_source(tmp_path):
    source = write(tmp_path, RANDOM)
    before = source.read_bytes()
    cleave("compile", source, "-o", source, status=4)
    assert source.read_bytes() == before


def test_expected_outputs_apply_where_the_source_does_not_load(tmp_path):
    x = np.float32([1, 2, 3, 4])
    words = ("compile", write(tmp_path, UNLOADABLE), "--data", arrays(tmp_path, "in.npz", x=x), "--expect")
    cleave(*words, arrays(tmp_path, "wrong.npz", y=x + 1), status=3)
    assert cleave_json(*words, arrays(tmp_path, "right.npz", y=x))["verification"]["status"] == "verified"


def test_expected_outputs_that_cannot_be_applied_are_an_error(tmp_path):
    source = write(tmp_path, "(float[4] x) => (float[4] y) { y = acme.Blend(x) }", imports=', "acme": 1')
    data, expect = arrays(tmp_path, "in.npz", x=noise(4)), arrays(tmp_path, "out.npz", y=noise(4))
    assert "out.npz" in cleave("compile", source, "--data", data, "--expect", expect, status=1).stderr


def test_a_translation_that_nothing_checked_has_its_own_status(tmp_path):
    program = ROOT / "tests" / "torch_programs" / "layers.pt2"
    report = cleave_json("compile", program, "-o", tmp_path / "out.onnx", "--strict")
    assert report["verification"]["status"] == "translation_unchecked"
    assert "verified" not in cleave("compile", program, "-o", tmp_path / "out.onnx").stdout
    assert cleave_json("compare", program, tmp_path / "out.onnx")["status"] == "translation_unchecked"


def test_compare_says_when_it_could_not_run_a_file_as_it_is(tmp_path):
    text = "(float[4] x) => (float[4] y) {{ [first] a = Sin(x)  [{}] y = Cos(a) }}"
    good, twins = (write(tmp_path, text.format(name), f"{name}.onnx") for name in ("second", "first"))
    assert "refuses" in cleave_json("compare", good, twins)["reason"]


def test_half_precision_in_one_output_does_not_loosen_another(tmp_path):
    text = "(float[64] x) => (float[64] y, float[64] z) { y = Mul(x, k)  h = Cast<to=16>(x)  z = Cast<to=1>(h) }"
    first, second = (write(tmp_path, text, f"{k}.onnx", k=np.float32(k)) for k in (2, 2.06))
    assert [each["tolerance"] for each in cleave_json("compare", first, second, status=3)["outputs"]] == [1e-4, 2**-4]


def test_fast_loosens_only_the_outputs_that_it_narrows(tmp_path):
    source = write(
        tmp_path, "(float[4,64] x) => (float[4,64] y, float[4,64] z) { y = MatMul(x, w)  z = Sin(x) }", w=noise(64, 64)
    )
    outputs = cleave_json("compile", source, "--precision", "fast")["verification"]["outputs"]
    assert [each["tolerance"] for each in outputs] == [1e-2, 1e-4]


@pytest.mark.parametrize(("scale", "status"), [(0, "verified"), (1, "inconclusive")])
def test_the_given_data_has_a_verdict_of_its_own(tmp_path, scale, status):
    text = "(float[8] x, float[1] scale) => (float[8] y) { n = RandomNormalLike(x)  m = Mul(n, scale)  y = Add(x, m) }"
    data = arrays(tmp_path, "in.npz", x=noise(8), scale=np.float32([scale]))
    verdict = cleave_json("compile", write(tmp_path, text), "--data", data)["verification"]
    assert verdict["status"] == status
    assert [(each["given"], each["status"]) for each in verdict["input_sets"][:2]] == [
        (True, status),
        (False, "inconclusive"),
    ]


RANKING = """(float[40] scores, float[40,4] boxes) => (float[5] best, float[5,4] kept) {{
    values, places = TopK(scores, k)  found = Gather(boxes, places)
    best = Gather(values, {})  kept = Gather<axis={}>(found, {}) }}"""


@pytest.mark.parametrize(
    ("orders", "status"),
    [
        (("swapped", 0, "swapped"), 0),
        (("same", 0, "swapped"), 3),
        (("same", 1, "columns"), 3),
        (("twice", 0, "twice"), 3),
    ],
)
def test_ranked_rows_are_a_set_but_stay_whole(tmp_path, orders, status):
    constants = {
        "k": [5],
        "same": [0, 1, 2, 3, 4],
        "swapped": [0, 2, 1, 3, 4],
        "twice": [0, 1, 1, 3, 4],
        "columns": [1, 0, 2, 3],
    }
    constants = {name: np.int64(values) for name, values in constants.items()}
    first = write(tmp_path, RANKING.format("same", 0, "same"), "first.onnx", **constants)
    cleave("compare", first, write(tmp_path, RANKING.format(*orders), "second.onnx", **constants), status=status)


def test_an_overflow_that_the_runtime_skips_in_the_source_is_no_mismatch(tmp_path):
    text = """(float16[N,N] a, float16[N,N] b, float16[N,N] c) => (float[N,N] y) {
        p = Cast<to=1>(a)  q = Cast<to=1>(b)  m = MatMul(p, q)  t = Transpose(m)  h = Cast<to=10>(t)
        s = Add(h, c)  y = Cast<to=1>(s) }"""
    cleave("compile", write(tmp_path, text, opset=17))


def test_a_model_that_only_the_default_optimiser_breaks_differs(tmp_path):
    header = "(float[4,6] x, float[4] v) => (float[6] y)"
    right = write(tmp_path, header + "{ y = MatMul(v, x) }", "right.onnx")
    fragile = write(tmp_path, header + "{ t = Transpose(x)  y = MatMul(t, v) }", "fragile.onnx")
    feed = {"x": noise(4, 6), "v": noise(4)}
    if np.allclose(run_model(fragile, feed, optimise=True), run_model(fragile, feed), atol=1e-5):
        pytest.skip("this ONNX Runtime fuses the Transpose correctly")
    assert "default options" in cleave_json("compare", right, fragile, status=3)["reason"]
    assert "alike" in cleave_json("compare", fragile, fragile)["reason"]


def test_quantised_products_run_with_their_weights_packed(tmp_path):
    """Only with packed weights does MatMulNBits round its input to 8 bits, as accuracy level 4 allows."""
    text = """(float[8,64] x) => (float[8,64] y) {{
        y = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32, accuracy_level={}>(x, w, s) }}"""
    weights = {"w": np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8), "s": np.full(128, 0.02, "f")}
    exact, rounded = (
        write(tmp_path, text.format(level), f"{level}.onnx", imports=', "com.microsoft": 1', **weights)
        for level in (1, 4)
    )
    feed = {"x": noise(8, 64)}
    if np.allclose(run_model(exact, feed), run_model(rounded, feed), atol=1e-4):
        pytest.skip("ONNX Runtime has no 8-bit kernel for this CPU")
    cleave("compare", exact, rounded, "--tolerance", "1e-4", status=3)
