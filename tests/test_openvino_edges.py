"""The IR agrees with its source where OpenVINO has ways of its own: integers, empty tensors, and names in XML."""

from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from cases import assert_same_arrays, named_results
from ir_support import layer_types, load_ir
from support import cleave, make_model, noise, open_session, save

INT32 = np.iinfo(np.int32)


def write_ir(tmp_path, model, *flags, status=0):
    source = save(model, tmp_path / "source.onnx")
    return cleave("compile", source, "-o", tmp_path / "model.xml", "--no-verify", *flags, status=status)


def assert_like_source(tmp_path, model, *feeds):
    write_ir(tmp_path, model)
    run, reference = load_ir(tmp_path / "model.xml"), named_results(open_session(tmp_path / "source.onnx"))
    for feed in feeds:
        assert_same_arrays(run(feed), reference(feed))


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def test_integers_divide_and_reduce_exactly(tmp_path):
    model = make_model("""(int32[N] a, int32[N] b) => (int32[N] q, int32[N] r, int32[N] t, int32[1] top) {
        q = Div(a, b)  r = Mod(a, b)  t = Mod<fmod=1>(a, b)  top = ReduceMax(a) }""")
    edges = np.int32([INT32.min, INT32.max, INT32.max - 1, 16777217, 2000000001, -7, 7, 1, 0])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, np.int32([*edges[:-1], 3, -2])))
    large, divisors = integers(INT32.min, INT32.max, 4000), (integers(2**30, INT32.max, 4000) >> np.arange(4000) % 31)
    assert_like_source(tmp_path, model, {"a": a, "b": b}, {"a": large, "b": divisors.astype(np.int32)})


@pytest.mark.parametrize(
    "test",
    [
        "IsNaN",
        "IsInf",
        "IsInf<detect_negative=0>",
        "IsInf<detect_positive=0>",
        "IsInf<detect_negative=0, detect_positive=0>",
    ],
)
def test_a_value_outlives_the_test_of_whether_it_is_finite(tmp_path, test):
    text = f"(float[24] x) => (float[24] y) {{ twice = Add(x, x)  odd = {test}(twice)  y = Where(odd, seven, twice) }}"
    feed = {"x": np.float32([1, np.nan, np.inf, -np.inf, -2, 0] * 4)}
    write_ir(tmp_path, make_model(text, seven=np.array(7, np.float32)))
    expected = open_session(tmp_path / "source.onnx").run(None, feed)[0]
    np.testing.assert_array_equal(load_ir(tmp_path / "model.xml")(feed)["y"], expected)


@pytest.mark.parametrize("comparison", ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"])
def test_no_comparison_is_true_of_a_nan(tmp_path, comparison):
    text = f"(float[30] a, float[30] b) => (bool[30] y) {{ y = {comparison}(a, b) }}"
    feed = {"a": np.float32([np.nan, 1, np.nan, 1, 2, 1] * 5), "b": np.float32([1, np.nan, np.nan, 1, 1, 2] * 5)}
    write_ir(tmp_path, make_model(text))
    expected = open_session(tmp_path / "source.onnx").run(None, feed)[0]
    np.testing.assert_array_equal(load_ir(tmp_path / "model.xml")(feed)["y"], expected)


def test_large_integers_are_chosen_exactly(tmp_path):
    model = make_model(
        "(bool[2] c, int32[2] a, int32[2] b) => (int32[2] y) { n = Less(a, b)  m = Xor(c, n)  y = Where(m, a, b) }"
    )
    feed = {"c": np.array([True, False]), "a": np.int32([2000000001, 16777217]), "b": np.int32([-16777219, 2000000003])}
    assert_like_source(tmp_path, model, feed)


def test_an_integer_sum_is_exact(tmp_path):
    model = make_model("(int32[N] a) => (int32[1] y) { y = ReduceSum(a) }")
    assert_like_source(tmp_path, model, {"a": np.int32([2000000001, 16777217, -7])}, {"a": np.int32([])})


def test_a_whole_quotient_of_floats_stays_whole(tmp_path):
    model = make_model("(float[N] a, float[N] b) => (float[N] y) { q = Div(a, b)  y = Floor(q) }")
    b = np.arange(1, 3000, dtype=np.float32)
    assert_like_source(tmp_path, model, {"a": 7 * b, "b": b}, {"a": np.nextafter(3 * b, 0), "b": b})


def test_sizes_still_divide_in_one_layer(tmp_path):
    text = "(float[N] x) => (int64[1] y) { size = Shape(x)  y = Div(size, three) }"
    write_ir(tmp_path, make_model(text, three=np.int64([3])))
    assert layer_types(tmp_path / "model.xml").count("Divide") == 1


HASHING = "(int64[3] ids) => (float[3,4] y) { row = Mod(ids, rows)  y = Gather(table, row) }"


@pytest.mark.parametrize(
    ("text", "constants"),
    [
        (HASHING, {"rows": np.int64(10), "table": noise(10, 4)}),
        ("(int64[3] time) => (int64[3] y) { y = Div(time, day) }", {"day": np.int64(86400)}),
        ("(int64[3] time) => (int64[3] y) { y = Sub(time, epoch) }", {"epoch": np.int64(1_700_000_000_000)}),
        (
            "(int32[3] ids) => (int64[3] y) { wide = Cast<to=7>(ids)  h = Mul(wide, prime)  y = Mod(h, prime) }",
            {"prime": np.int64(1_000_003)},
        ),
    ],
)
def test_arithmetic_that_needs_64_bits_is_refused(tmp_path, text, constants):
    assert "more than 32 bits" in write_ir(tmp_path, make_model(text, **constants), status=1).stderr
    assert not (tmp_path / "model.xml").exists()


def test_an_input_can_be_declared_narrow(tmp_path):
    write_ir(tmp_path, make_model(HASHING, rows=np.int64(10), table=noise(10, 4)), "--input", "ids{i32}")
    ids = np.int32([7, 2000000123, -1])
    assert_same_arrays(load_ir(tmp_path / "model.xml")({"ids": ids}), {"y": noise(10, 4)[ids % 10]})


def test_an_integer_that_turns_out_not_to_fit_fails_the_run(tmp_path):
    model = make_model("(int64[2] a, int64[2] b) => (int64[2] y) { y = Mul(a, b) }")
    assert_like_source(tmp_path, model, {"a": np.int64([40001, -3]), "b": np.int64([50001, 7])})
    for a, b in [([2**32 + 1, 0], [1, 1]), ([70000, 0], [70000, 1])]:
        with pytest.raises(RuntimeError, match="must fit in 32 bits"):
            load_ir(tmp_path / "model.xml", threads=0)({"a": np.int64(a), "b": np.int64(b)})


def test_an_input_that_the_model_narrows_itself_wraps_alike(tmp_path):
    model = make_model(
        "(int64[3] ids) => (int32[3] y) { low = Cast<to=6>(ids)  y = Mod(low, rows) }", rows=np.int32(1000)
    )
    assert_like_source(tmp_path, model, {"ids": np.int64([7, 5_000_000_123, -(2**40) - 5])})


def test_an_index_needs_no_check(tmp_path):
    write_ir(tmp_path, make_model("(int64[3] ids) => (float[3,4] y) { y = Gather(table, ids) }", table=noise(10, 4)))
    assert "Broadcast" not in layer_types(tmp_path / "model.xml")


@pytest.mark.parametrize("channels", [3, 200])
def test_integer_convolution(tmp_path, channels):
    text = f"(uint8[1,{channels},5,5] x) => (int32[1,2,?,?] y) {{ y = ConvInteger<pads=[1,0,1,0]>(x, w, zx, zw) }}"
    weights = integers(200, 255, 2, channels, 3, 3, dtype=np.uint8)
    model = make_model(text, w=weights, zx=np.uint8(3), zw=np.uint8(1))
    assert_like_source(tmp_path, model, {"x": integers(200, 255, 1, channels, 5, 5, dtype=np.uint8)})


def test_an_integer_product_of_a_vector(tmp_path):
    text = "(uint8[4] a, uint8[4,3] b) => (int32[3] y) { y = MatMulInteger(a, b, za, zb) }"
    feed = {"a": np.uint8([1, 2, 3, 4]), "b": integers(0, 255, 4, 3, dtype=np.uint8)}
    assert_like_source(tmp_path, make_model(text, za=np.uint8([1]), zb=np.uint8([2])), feed)


@pytest.mark.parametrize(
    "settings", ["", '<auto_pad="SAME_LOWER", strides=[2,1]>', "<pads=[1,0,2,1], dilations=[1,2]>"]
)
def test_a_kernel_of_open_sizes(tmp_path, settings):
    model = make_model(
        f"(float[2,3,6,7] x, float[4,3,K,L] w, float[4] b) => (float[2,4,?,?] y) {{ y = Conv{settings}(x, w, b) }}"
    )
    assert_like_source(tmp_path, model, {"x": noise(2, 3, 6, 7), "w": noise(4, 3, 3, 2), "b": noise(4)})


def test_an_average_whose_last_window_overhangs_its_padding(tmp_path):
    settings = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1"
    model = make_model(f"(float[1,2,H,W] x) => (float[1,2,?,?] y) {{ y = AveragePool<{settings}>(x) }}", opset=19)
    assert_like_source(tmp_path, model, {"x": noise(1, 2, 7, 6)}, {"x": noise(1, 2, 4, 5)})


def test_suppression_at_a_computed_threshold(tmp_path):
    text = "(float[1,2,4] b, float[1,1,2] s, float[1] o) => (int64[?,3] y) { y = NonMaxSuppression(b, s, most, o) }"
    scores = np.float32([[[0.5, 0.9]]])
    apart = {"b": np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), "s": scores, "o": np.float32([0])}
    halves = {"b": np.float32([[[0, 0, 1, 1], [0, 0, 1, 2]]]), "s": scores, "o": np.float32([0.5])}
    assert_like_source(tmp_path, make_model(text, most=np.int64([5])), apart, halves)


def test_empty_ranges_indices_and_axes(tmp_path):
    model = make_model("(int64 a, int64 b, int64 step) => (int64[?] y) { y = Range(a, b, step) }")
    bounds = [(5, 2, 1), (2, 5, -1), (5, 2, -2), (2, 5, 1)]
    assert_like_source(
        tmp_path, model, *({"a": np.array(a), "b": np.array(b), "step": np.array(s)} for a, b, s in bounds)
    )
    model = make_model("(float[2,3] x, int32[0] i) => (float[0,3] y) { y = Gather(x, i) }")
    assert_like_source(tmp_path, model, {"x": noise(2, 3), "i": np.int32([])})
    model = make_model("(float[3,1,5,1] x) => (float[3,5] y) { y = Squeeze(x, axes) }", axes=np.int64([]))
    assert_like_source(tmp_path, model, {"x": noise(3, 1, 5, 1)})


def test_a_loop_whose_counter_is_a_vector(tmp_path):
    text = """(float[3,2] x) => (float[2] y) { y = Loop(n, yes, start) <body = b (int64[1] i, bool go, float[2] sum)
        => (bool on, float[2] next) {
        on = Identity(go)  k = Squeeze(i, zero)  row = Gather(x, k)  next = Add(sum, row) }> }"""
    model = make_model(text, n=np.int64(3), yes=np.array(True), start=np.float32([0, 0]), zero=np.int64([0]))
    assert_like_source(tmp_path, model, {"x": noise(3, 2)})


def test_names_stay_text(tmp_path):
    model = make_model("(float[a,b,tokens] x) => (float[a,b,tokens] y) { y = Relu(x) }")
    model.graph.node[0].name = "bell\a and nul\0 <&>"
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "Max(1, s0)"
        value.type.tensor_type.shape.dim[1].dim_param = "a;%2C"
    write_ir(tmp_path, model)
    assert "bell_ and nul_ <&>" in [
        layer.get("name") for layer in ElementTree.parse(tmp_path / "model.xml").iter("layer")
    ]
    described = cleave("inspect", tmp_path / "model.xml").stdout
    assert all(name in described for name in ("Max(1, s0)", "a;%2C", "tokens"))


def test_what_xml_cannot_hold_is_refused(tmp_path):
    model = make_model("(float[4] x) => (float[4] y) { y = extension.Blend(x) }", imports=', "extension": 1')
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("top k", 3))
    assert 'cannot hold the attribute "top k"' in write_ir(tmp_path, model, status=1).stderr
    model = make_model("(float[4] x) => (float[4] y) { y = Relu(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "y\x01"
    assert "cannot hold the name" in write_ir(tmp_path, model, status=1).stderr
