"""The layers of a decoder or of a small network are written as one Chain, which the library runs in one call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from decoders import HEAD_SIZE, KV_HEADS, LAYERS, decoder
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from support import assert_close, cleave, kernels_path, make_model, noise, open_session, run_model, save

OUTPUTS = 1 + 2 * LAYERS


def step_of(tokens, past, batch=1):
    names = [f"past_key_values.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
    caches = {name: noise(batch, KV_HEADS, past, HEAD_SIZE, seed=seed) for seed, name in enumerate(names)}
    ids = np.arange(batch * tokens).reshape(batch, tokens) % 200
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), np.int64), **caches}


def nodes_of(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def compiled(folder, model, *options):
    cleave("compile", save(model, folder / "m.onnx"), "-o", folder / "c.onnx", *options)
    return folder / "c.onnx"


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("chained"), decoder())


def session_with(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.register_custom_ops_library(kernels_path())
    return onnxruntime.InferenceSession(path, options)


def without_chain(path, folder):
    model = onnx.load(path)
    (body,) = (function for function in model.functions if function.name == "Chain")
    assert model.graph.node.pop().op_type == "Chain"
    for step in body.node:
        step.op_type = step.op_type.split("_")[0]
        model.graph.node.append(step)
    model.ClearField("functions")
    return save(model, folder / "steps.onnx")


def test_all_layers_are_one_valid_node(chained):
    onnx.checker.check_model(chained, full_check=True)
    assert nodes_of(chained).count("Chain") == 1
    assert not {"Linear", "CachedAttention"} & set(nodes_of(chained))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_chain_gives_the_bits_of_its_steps(tmp_path, chained, threads):
    whole, single = session_with(chained, threads), session_with(without_chain(chained, tmp_path), threads)
    for feed in (step_of(1, 0), step_of(150, 0, batch=3), step_of(1, 400), step_of(9, 30)):
        assert_close(whole.run(None, feed), single.run(None, feed), 0)


def small_network(size):
    """Twenty pointwise convolutions. The zeros of a Relu lie between them."""
    layers = " ".join(f"c{i} = Conv(x{i}, w{i}) x{i + 1} = Relu(c{i})" for i in range(20))
    weights = {f"w{i}": noise(64, 64, 1, 1, seed=i) / 6 for i in range(20)}
    return make_model(f"(float[N,64,{size},{size}] x0) => (float[N,64,?,?] x20) {{ {layers} }}", **weights)


def has_team(path):
    (chain,) = onnx.load(path).graph.node
    return all(attribute.name != "team" or attribute.i for attribute in chain.attribute)


@pytest.mark.parametrize(("size", "team"), [(12, True), (2, False)])
def test_short_steps_are_joined(tmp_path, size, team):
    """The batches give results that fit the scratch memory, and others that do not."""
    result = compiled(tmp_path, small_network(size))
    assert nodes_of(result) == ["Chain"]
    assert has_team(result) == team
    whole, single = session_with(result, 2), session_with(without_chain(result, tmp_path), 2)
    for batch in (0, 1, 3, 100, 300):
        feed = {"x0": noise(batch, 64, size, size)}
        assert_close(whole.run(None, feed), single.run(None, feed), 0)
    feed = {"x0": noise(2, 64, size, size)}
    for kernels in (True, False):
        assert_close(run_model(result, feed, kernels=kernels), run_model(tmp_path / "m.onnx", feed), 1e-4)


@pytest.mark.parametrize("size", [96, "S"])
def test_steps_that_may_be_long_stay_nodes(tmp_path, size):
    assert nodes_of(compiled(tmp_path, small_network(size))).count("Convolution") == 20


@pytest.mark.parametrize(("width", "expected"), [(64, ["Chain"]), (2048, ["Linear", "Linear"])])
def test_two_steps_are_joined_only_if_they_are_tiny(tmp_path, width, expected):
    text = f"(float[N,{width}] x) => (float[N,{width}] y) {{ a = MatMul(x, v) b = Relu(a) y = MatMul(b, w) }}"
    result = compiled(tmp_path, make_model(text, v=noise(width, width), w=noise(width, width, seed=1)))
    assert nodes_of(result) == expected


def with_views(view, outputs="float[?,?] y", extra=""):
    """Eight Linears. `view` makes `after` from `before`, which is [N,8,128] and is read again at the end."""
    first = " ".join(f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Relu(a{i})" for i in range(4))
    last = " ".join(f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(a{i})" for i in range(5, 8))
    return make_model(
        f"""(float[N,8,128] x0) => ({outputs}) {{
            {first} before = Identity(x4) {view}
            a4 = MatMul(after, wide) x5 = Tanh(a4) {last} y = Add(x8, after) {extra}
        }}""",
        **{f"w{i}": noise(128, 128, seed=i) / 8 for i in range(4)},
        **{f"w{i}": noise(1024, 1024, seed=i) / 32 for i in range(5, 8)},
        wide=noise(1024, 1024, seed=9) / 32,
        sizes=np.int64([-1, 1024]),
    )


def steps_of(path):
    (body,) = (function for function in onnx.load(path).functions if function.name == "Chain")
    return [step.op_type.split("_")[0] for step in body.node]


def assert_runs_as_its_source(result, source):
    onnx.checker.check_model(result, full_check=True)
    for batch, kernels in ((0, True), (1, True), (5, True), (2, False)):
        feed = {"x0": noise(batch, 8, 128)}
        assert_close(run_model(result, feed, kernels=kernels), run_model(source, feed), 1e-4)


@pytest.mark.parametrize("view", ["after = Flatten(before)", "after = Reshape(before, sizes)"])
def test_a_view_is_a_step_whose_memory_lasts_until_its_last_reader(tmp_path, view):
    result = compiled(tmp_path, with_views(view))
    assert nodes_of(result) == ["Chain"]
    assert {"Flatten", "Reshape"} & set(steps_of(result))
    assert_runs_as_its_source(result, tmp_path / "m.onnx")
    cleave("compile", result, "-o", tmp_path / "again.onnx")
    assert_runs_as_its_source(tmp_path / "again.onnx", tmp_path / "m.onnx")


@pytest.mark.parametrize(("output", "extra"), [("after", ""), ("z", "z = Softsign(after)")])
def test_a_view_may_be_read_outside_too(tmp_path, output, extra):
    result = compiled(tmp_path, with_views("after = Flatten(before)", f"float[?,?] y, float[?,?] {output}", extra))
    assert nodes_of(result).count("Chain") == 1
    assert {"Flatten", "Reshape"} & set(steps_of(result))
    assert_runs_as_its_source(result, tmp_path / "m.onnx")


@pytest.mark.parametrize("opset", [11, 13])
def test_a_squeeze_keeps_its_axes_in_any_opset(tmp_path, opset):
    layers = " ".join(f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(a{i})" for i in range(7))
    model = make_model(
        f"(float[N,1,1,512] x0) => (float[N,1,512] y) {{ {layers} s = Squeeze(x7, axes) y = MatMul(s, w7) }}",
        axes=np.int64([2]),
        **{f"w{i}": noise(512, 512, seed=i) / 20 for i in range(8)},
    )
    result = compiled(tmp_path, model, "--opset", str(opset))
    assert "Chain" in nodes_of(result)
    feed = {"x0": noise(1, 1, 1, 512)}
    assert_close(run_model(result, feed, kernels=True), run_model(tmp_path / "m.onnx", feed), 1e-4)


def test_a_branch_may_return_the_result_of_a_step(tmp_path):
    choice = """
        sizes_of_x = Shape<end=1>(x0) is_large = Greater(sizes_of_x, one)
        z = If(is_large) <then_branch = a () => (float[?,?,?] p) { p = Identity(x2) },
                          else_branch = b () => (float[?,?,?] q) { q = Neg(x0) }>"""
    model = with_views("after = Flatten(before)", "float[?,?] y, float[?,?,?] z", choice)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1]), "one"))
    result = compiled(tmp_path, model)
    assert "Chain" in nodes_of(result)
    assert_runs_as_its_source(result, tmp_path / "m.onnx")


def test_a_view_that_no_step_reads_stays_a_node(tmp_path):
    model = with_views("after = Flatten(before)", "float[?,?] y, float[?,?] z", "z = Flatten<axis=2>(x2)")
    result = compiled(tmp_path, model)
    assert nodes_of(result) in (["Chain", "Flatten"], ["Chain", "Reshape"])
    assert_runs_as_its_source(result, tmp_path / "m.onnx")


def test_a_node_that_reads_no_step_does_not_end_a_chain(tmp_path):
    model = with_views("z = Softsign(x0) after = Flatten(before)", "float[?,?] y, float[?,?,?] z")
    result = compiled(tmp_path, model)
    assert nodes_of(result) == ["Softsign", "Chain"]
    assert_runs_as_its_source(result, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "between",
    [
        "flat = Flatten(before) after = Sub(flat, wide_row)",
        "turned = Transpose<perm=[0,2,1]>(before) after = Flatten(turned)",
        "largest = ReduceMax<keepdims=0>(before) scaled = Mul(before, largest) after = Flatten(scaled)",
    ],
)
def test_small_operators_between_kernels_become_steps(tmp_path, between):
    model = with_views(between, "float[?,?] y, float[?,?,?] x4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(1024), "wide_row"))
    result = compiled(tmp_path, model)
    assert nodes_of(result) == ["Chain"]
    assert_runs_as_its_source(result, tmp_path / "m.onnx")


def outcome_of(node, shape, listed, folder):
    """The result of a model of one node, or None if it fails."""
    feed = {"x": noise(*shape)} | ({} if listed is None else {"list": np.int64(listed)})
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in feed.items()
    ]
    graph = helper.make_graph([node], "g", inputs, [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)])
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.cleave", 1)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), folder / "one.onnx")
    session = open_session(folder / "one.onnx", kernels=True)
    try:
        return session.run(None, feed)[0]
    except (Fail, InvalidArgument, RuntimeException):
        return None


@pytest.mark.parametrize(
    ("operator", "shape", "listed", "attributes", "expected"),
    [
        ("Reshape", (2, 3, 4), [0, -1], {}, (2, 12)),
        ("Reshape", (2, 3, 4), [-1, 0, 2], {}, (4, 3, 2)),
        ("Reshape", (1, 1), [], {}, ()),
        ("Reshape", (0, 3, 4), [-1, 12], {}, (0, 12)),
        ("Reshape", (2, 0), [0, 5], {"allowzero": 1}, (0, 5)),
        ("Reshape", (0, 4, 8), [0, 2, -1], {"allowzero": 1}, (0, 2, 16)),
        ("Reshape", (0, 4, 8), [0, 3, -1], {"allowzero": 1}, None),
        ("Reshape", (2, 4), [0, -1], {"allowzero": 1}, None),
        ("Reshape", (2, 0), [0, 5], {}, None),
        ("Reshape", (0, 3, 4), [0, -1], {}, None),
        ("Reshape", (2, 3), [6, 1, 0], {}, None),
        ("Reshape", (2, 3), [4, -1], {}, None),
        ("Reshape", (2, 3), [7], {}, None),
        ("Reshape", (2, 3), [-2, -3], {}, None),
        ("Reshape", (2, 3), [-1, -1], {}, None),
        ("Reshape", (2, 3), [2**62, 2**62, -1], {}, None),
        ("Flatten", (2, 3, 4), None, {}, (2, 12)),
        ("Flatten", (2, 3, 4), None, {"axis": 0}, (1, 24)),
        ("Flatten", (2, 3, 4), None, {"axis": 3}, (24, 1)),
        ("Flatten", (2, 3, 4), None, {"axis": -1}, (6, 4)),
        ("Flatten", (2, 3, 4), None, {"axis": 4}, None),
        ("Squeeze", (1, 3, 1), None, {}, (3,)),
        ("Squeeze", (1, 3, 1), [-1], {}, (1, 3)),
        ("Squeeze", (1, 3, 1), [2, 0], {}, (3,)),
        ("Squeeze", (1, 3, 1), [1], {}, None),
        ("Squeeze", (1, 3, 1), [3], {}, None),
        ("Unsqueeze", (2, 3), [-1, 0], {}, (1, 2, 3, 1)),
        ("Unsqueeze", (2, 3), [1, 2], {}, (2, 1, 1, 3)),
        ("Unsqueeze", (2, 3), [1, -3], {}, None),
        ("Unsqueeze", (2, 3), [3], {}, None),
    ],
)
def test_a_view_has_the_meaning_of_the_standard_operator(tmp_path, operator, shape, listed, attributes, expected):
    inputs = ["x"] if listed is None else ["x", "list"]
    step = {"operator": operator, "operands": list(range(len(inputs))), "results": 1, **attributes}
    described = {f"0.{name}": value for name, value in step.items()}
    chain = helper.make_node("Chain", inputs, ["y"], domain="ai.cleave", steps=1, **described)
    chain.attribute.append(helper.make_attribute("outputs", [len(inputs)]))
    actual = outcome_of(chain, shape, listed, tmp_path)
    standard = outcome_of(helper.make_node(operator, inputs, ["y"], **attributes), shape, listed, tmp_path)
    if expected is None:
        assert actual is None
        assert standard is None
    else:
        assert actual.shape == standard.shape == expected
        assert np.array_equal(actual, standard)


def test_a_free_size_counts_even_if_no_product_has_it(tmp_path):
    model = small_network(12)
    other = make_model("(float[1,S,8] u) => (float[1,S,8] v) { v = Softmax(u) }").graph
    for field in ("input", "output", "node"):
        getattr(model.graph, field).extend(getattr(other, field))
    assert "Chain" not in nodes_of(compiled(tmp_path, model))


def test_runs_may_overlap(chained):
    session = session_with(chained, 3)
    feeds = [step_of(tokens, 300) for tokens in (1, 2, 40, 130)]
    expected = [session.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(len(feeds)) as callers:
        for index, outputs in enumerate(callers.map(lambda feed: session.run(None, feed), feeds * 10)):
            assert_close(outputs, expected[index % len(feeds)], 0)


def test_values_that_are_read_outside_become_its_outputs(tmp_path):
    """One is the model's output and a later step's input. A subgraph reads the other."""
    model = decoder()
    model.graph.output.append(helper.make_tensor_value_info("s1", onnx.TensorProto.FLOAT, [None] * 3))
    model.graph.input.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    branches = {
        f"{side}_branch": onnx.parser.parse_graph(f"{side} () => (float[?,?,?] {side}) {{ {side} = {op}(r0) }}")
        for side, op in (("then", "Sign"), ("else", "Neg"))
    }
    model.graph.node.append(helper.make_node("If", ["flag"], ["picked"], **branches))
    model.graph.output.append(helper.make_tensor_value_info("picked", onnx.TensorProto.FLOAT, [None] * 3))
    result = compiled(tmp_path, model)
    assert "Chain" in nodes_of(result)
    feed = step_of(3, 20) | {"flag": np.array(False)}
    for kernels in (True, False):
        assert_close(run_model(result, feed, kernels=kernels), run_model(tmp_path / "m.onnx", feed), 1e-4)


def test_a_node_of_the_runtimes_own_ends_one_chain_and_starts_another(tmp_path):
    model = decoder()
    place, last = next((place, node) for place, node in enumerate(model.graph.node) if node.output == ["s1"])
    last.output[0] = "between"
    model.graph.node.insert(place + 1, helper.make_node("Softsign", ["between"], ["s1"]))
    result = compiled(tmp_path, model)
    onnx.checker.check_model(result, full_check=True)
    assert nodes_of(result)[-3:] == ["Chain", "Softsign", "Chain"]
    expected = run_model(tmp_path / "m.onnx", step_of(3, 20))
    for kernels in (True, False):
        assert_close(run_model(result, step_of(3, 20), kernels=kernels), expected, 1e-4)


@pytest.mark.parametrize("flags", [(), ("--require-kernels",)])
def test_inspect_and_bench_show_the_steps(tmp_path, flags):
    result = compiled(tmp_path, decoder(), *flags)
    assert "Chain" in nodes_of(result)
    timed = cleave("bench", result, "--seconds", "0.01", "--dim", f"kv_cache_dim={HEAD_SIZE}")
    for shown in (cleave("inspect", result).stdout, timed.stdout):
        assert "CachedAttention" in shown
        assert "Chain" not in shown


def changed(path, folder, change):
    model = onnx.load(path)
    chain = next(node for node in model.graph.node if node.op_type == "Chain")
    change(model, {attribute.name: attribute for attribute in chain.attribute})
    onnx.save(model, folder / "changed.onnx")
    return folder / "changed.onnx"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("steps", 1000, "operator is missing"),
        ("outputs", [100], "does not list a value for each of its outputs"),
        ("outputs", [0] * OUTPUTS, "must be another of the steps' results"),
        ("outputs", [10**6] * OUTPUTS, "must be another of the steps' results"),
        ("1.operator", "Chain", "step 1: this library does not know its operator"),
        ("1.operator", "Teleport", "step 1: this library does not know its operator"),
        ("1.operands", [10**6], "step 1: it reads a value that is not there"),
        ("1.operands", [-2], "step 1: it reads a value that is not there"),
        ("1.operands", [0] * 99, "step 1: it has more inputs than this library knows of"),
        ("1.operands", [0, 0], "step 1: the input has the wrong element type"),
        ("1.operands", [-1], "step 1: the input is missing"),
        ("1.results", 2, "step 1: it has the wrong number of results"),
        ("2.results", 1, "step 2: it has the wrong number of results"),
        ("1.channels", 7, "step 1: the weight tensor is"),
    ],
)
def test_the_library_checks_a_chain(tmp_path, chained, name, value, message):
    path = changed(
        chained, tmp_path, lambda _, attributes: attributes[name].CopyFrom(helper.make_attribute(name, value))
    )
    with pytest.raises(Exception, match=message):
        open_session(path, kernels=True).run(None, step_of(1, 4))


def test_the_library_checks_the_output_types_of_a_chain(tmp_path, chained):
    def narrow_logits(model, _):
        model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8

    with pytest.raises(Exception, match="the output has the wrong element type"):
        open_session(changed(chained, tmp_path, narrow_logits), kernels=True).run(None, step_of(1, 4))
