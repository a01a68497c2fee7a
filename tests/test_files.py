"""What the reader and writer must carry, however the source is stored."""

import numpy as np
import onnx
import pytest
from support import DECODER, assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

TARGETS = ["cpu", "onnx"]


def layers(count):
    nodes = " ".join(f"m{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(m{i})" for i in range(count))
    weights = {f"w{i}": noise(24, 24, seed=i) / 5 for i in range(count)}
    return make_model(f"(float[N,24] h0) => (float[N,24] h{count}) {{ {nodes} }}", **weights)


def compiled(source, tmp_path, *flags):
    report = cleave_json("compile", source, "-o", tmp_path / "result.onnx", *flags)
    return tmp_path / "result.onnx", report["verification"]


@pytest.mark.parametrize("target", TARGETS)
def test_hundreds_of_data_files(tmp_path, target):
    (tmp_path / "in").mkdir()
    source = save(layers(300), tmp_path / "in" / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    assert len(list((tmp_path / "in").iterdir())) == 301
    result, verification = compiled(source, tmp_path, "--target", target)
    assert verification["status"] == "verified"
    feed = {"h0": noise(3, 24)}
    assert_close(run_model(result, feed), run_model(source, feed), 1e-4)


def test_symbolic_links_as_in_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot with spaces é"
    blobs.mkdir()
    snapshot.mkdir()
    save(layers(2), blobs / "a", save_as_external_data=True, location="model.onnx_data")
    (blobs / "model.onnx_data").rename(blobs / "b")
    (snapshot / "model.onnx").symlink_to("../blobs/a")
    (snapshot / "model.onnx_data").symlink_to("../blobs/b")
    assert compiled(snapshot / "model.onnx", tmp_path)[1]["status"] == "verified"


def test_a_model_above_two_gigabytes(tmp_path):
    """The weights are a sparse file, so that only the result takes room."""
    rows, width = 2**19 + 8, 1024
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(noise(width).tobytes())
    model = make_model(f"(int64[1] i) => (float[1,{width}] y) {{ y = Gather(table, i) }}")
    table = model.graph.initializer.add(name="table", dims=[rows, width], data_type=1, data_location=1)
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    result, _ = compiled(tmp_path / "model.onnx", tmp_path, "--target", "onnx", "--no-verify")
    data = tmp_path / "result.onnx.data"
    assert data.stat().st_size > 2**31
    assert_close(run_model(result, {"i": np.array([rows - 1])}), [noise(width)[None]], 0)
    data.unlink()


def test_functions_are_inlined_with_their_attributes(tmp_path):
    text = """(float[4] x) => (float[4] y) { a = local.Leak<slope=0.25>(x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.5> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice (v) => (r) { once = local.Leak(v)  r = local.Leak(once) }"""
    source = save(make_model(text, imports=', "local": 1'), tmp_path / "model.onnx")
    result, _ = compiled(source, tmp_path, "--target", "onnx")
    x = np.array([-16, -1, 0, 3], np.float32)
    assert_close(run_model(result, {"x": x}), [np.array([-1, -1 / 16, 0, 3], np.float32)])
    assert not onnx.load(result).functions


@pytest.mark.parametrize("target", TARGETS)
def test_unknown_operators_pass_through(tmp_path, target):
    text = """(float[4] x) => (float[4] y) {
        i = Identity(x)
        a = acme.Mystery<level=3, tags=["p", "q"]>(i, "", i)
        b = acme.Mystery<level=3, tags=["p", "q"]>(i, "", i)
        y = Add(a, b) }"""
    model = make_model(text, imports=', "acme": 7')
    result, verification = compiled(save(model, tmp_path / "model.onnx"), tmp_path, "--target", target)
    assert verification["status"] == "inconclusive"
    assert "Mystery" in verification["reason"]
    assert operators(result) == ["Mystery", "Mystery", "Add"]
    written = onnx.load(result)
    assert list(written.graph.node[0].input) == ["x", "", "x"]
    assert list(written.graph.node[0].attribute) == list(model.graph.node[1].attribute)
    assert {entry.domain: entry.version for entry in written.opset_import}["acme"] == 7


def test_what_follows_an_untyped_operator_is_left_alone(tmp_path):
    text = "(float[2] x) => (float[2] y) { a = acme.Op(x)  b = Mul(w, a)  c = Add(w, b)  d = Mul(w, c)  y = Add(w, d) }"
    source = save(make_model(text, imports=', "acme": 1', w=noise(2)), tmp_path / "model.onnx")
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--no-verify")
    assert operators(tmp_path / "result.onnx") == ["Op", "Mul", "Add", "Mul", "Add"]


def test_metadata_is_kept(tmp_path):
    model = make_model("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }")
    model.doc_string, model.domain, model.model_version, model.graph.doc_string = "A model.", "org.example", 4, "Main."
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    model.graph.input[0].doc_string = "The input."
    model.graph.node[0].name, model.graph.node[0].doc_string = "negate", "A node."
    model.graph.node[0].metadata_props.add(key="namespace", value="block.0")
    written = onnx.load(compiled(save(model, tmp_path / "model.onnx"), tmp_path)[0])
    model.graph.node[0].ClearField("domain")
    for field in ("doc_string", "domain", "model_version", "metadata_props", "graph"):
        assert getattr(written, field) == getattr(model, field)


def test_nodes_out_of_order_and_weights_in_typed_fields(tmp_path):
    model = make_model("(float[600] x) => (float[600] y) { y = Mul(a, w)  a = Neg(x) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [600], noise(600)))
    result, _ = compiled(save(model, tmp_path / "model.onnx"), tmp_path)
    assert_close(run_model(result, {"x": noise(600, seed=1)}), [-noise(600, seed=1) * noise(600)])


def test_a_sparse_weight(tmp_path):
    model = make_model("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    indices = onnx.numpy_helper.from_array(np.array([[0, 2], [1, 0]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    result, _ = compiled(save(model, tmp_path / "model.onnx"), tmp_path)
    expected = np.array([[0, 0, 5], [7, 0, 0]], np.float32)
    assert_close(run_model(result, {"x": np.zeros((2, 3), np.float32)}), [expected])


@pytest.mark.parametrize("target", TARGETS)
def test_verification_does_not_change_the_bytes(tmp_path, target):
    outputs = []
    for name, flags in (("checked", []), ("unchecked", ["--no-verify"])):
        (tmp_path / name).mkdir()
        compiled(DECODER, tmp_path / name, "--target", target, *flags)
        outputs.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert outputs[0] == outputs[1]


def test_a_wrong_output_shape_is_not_copied(tmp_path):
    text = """(float[2,3] x) => (float y) {
        y = If(c) <then_branch = t () => (float[2,3,1] a) { a = Unsqueeze(x, last) },
                   else_branch = e () => (float[2,3] b) { b = Neg(x) }> }"""
    source = save(make_model(text, c=np.array(True), last=np.array([2])), tmp_path / "model.onnx")
    onnx.checker.check_model(source, full_check=True)
    onnx.checker.check_model(compiled(source, tmp_path)[0], full_check=True)


@pytest.mark.parametrize(("precision", "suffix"), [("fast", "Int16"), ("fp32", "")])
def test_a_fast_result_compiles_onto_the_kernels_again(tmp_path, precision, suffix):
    text = """(float[N,32,8,8] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, k)  p = GlobalMaxPool(c)  r = Flatten(p)  y = MatMul(r, w) }"""
    source = save(make_model(text, k=noise(64, 32, 3, 3), w=noise(64, 200)), tmp_path / "model.onnx")
    cleave("compile", source, "-o", tmp_path / "fast.onnx", "--precision", "fast")
    result, _ = compiled(tmp_path / "fast.onnx", tmp_path, "--precision", precision)
    assert {f"Convolution{suffix}", f"Linear{suffix}"} <= set(operators(result))


@pytest.mark.parametrize(
    ("mean", "deviation", "precision", "tolerance"),
    [
        ([40.75, -73.98], [0.001], "fp32", 1e-4),
        ([50000, 40, 0.5, 3], [20000, 12, 0.2, 1], "fast", 1e-3),
        ([0], [20000, 12, 0.2, 1], "fast", 1e-3),
    ],
)
def test_a_standardisation_holds_on_real_features(tmp_path, mean, deviation, precision, tolerance):
    mean, deviation = np.resize(np.float32(mean), 64), np.resize(np.float32(deviation), 64)
    text = "(float[N,64] x) => (y) { d = Sub(x, mean)  s = Div(d, deviation)  y = Gemm(s, w) }"
    source = save(make_model(text, mean=mean, deviation=deviation, w=noise(64, 64) / 8), tmp_path / "model.onnx")
    result, _ = compiled(source, tmp_path, "--precision", precision, "--no-verify")
    feed = {"x": noise(16, 64) * deviation + mean}
    assert_close(run_model(result, feed, kernels=True), run_model(source, feed), tolerance)


def test_a_transposed_matrix_times_a_vector_survives_the_optimiser(tmp_path):
    text = "(float[4,6] x, float[4] v) => (float[6] y) { t = Transpose(x)  r = Reshape(t, shape)  y = MatMul(r, v) }"
    result, _ = compiled(save(make_model(text, shape=np.array([6, 4])), tmp_path / "model.onnx"), tmp_path)
    feed = {"x": noise(4, 6), "v": noise(4)}
    assert_close(run_model(result, feed, optimise=True), [feed["x"].T @ feed["v"]])
