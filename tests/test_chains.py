"""The layers of a decoder or of a small network are written as one Chain, which the library runs in one call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from decoders import HEAD_SIZE, KV_HEADS, LAYERS, decoder
from onnx import helper
from support import assert_close, cleave, kernels_path, make_model, noise, open_session, operators, run_model, save

OUTPUTS = 1 + 2 * LAYERS


def step_of(tokens, past, batch=1):
    names = [f"past_key_values.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
    caches = {name: noise(batch, KV_HEADS, past, HEAD_SIZE, seed=seed) for seed, name in enumerate(names)}
    ids = np.arange(batch * tokens).reshape(batch, tokens) % 200
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), np.int64), **caches}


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
    assert operators(chained).count("Chain") == 1
    assert not {"Linear", "CachedAttention"} & set(operators(chained))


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


def test_short_steps_are_joined(tmp_path):
    result = compiled(tmp_path, small_network(12))
    assert operators(result) == ["Chain"]
    whole, single = session_with(result, 2), session_with(without_chain(result, tmp_path), 2)
    for batch in (0, 1, 30):
        feed = {"x0": noise(batch, 64, 12, 12)}
        assert_close(whole.run(None, feed), single.run(None, feed), 0)
    feed = {"x0": noise(2, 64, 12, 12)}
    for kernels in (True, False):
        assert_close(run_model(result, feed, kernels=kernels), run_model(tmp_path / "m.onnx", feed), 1e-4)


@pytest.mark.parametrize("size", [2, 96, "S"])
def test_steps_that_are_tiny_or_may_be_long_stay_nodes(tmp_path, size):
    assert operators(compiled(tmp_path, small_network(size))).count("Convolution") == 20


def test_a_free_size_counts_even_if_no_product_has_it(tmp_path):
    model = small_network(12)
    other = make_model("(float[1,S,8] u) => (float[1,S,8] v) { v = Softmax(u) }").graph
    for field in ("input", "output", "node"):
        getattr(model.graph, field).extend(getattr(other, field))
    assert "Chain" not in operators(compiled(tmp_path, model))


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
    assert "Chain" in operators(result)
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
    assert operators(result)[-3:] == ["Chain", "Softsign", "Chain"]
    expected = run_model(tmp_path / "m.onnx", step_of(3, 20))
    for kernels in (True, False):
        assert_close(run_model(result, step_of(3, 20), kernels=kernels), expected, 1e-4)


@pytest.mark.parametrize("flags", [(), ("--require-kernels",)])
def test_inspect_and_bench_show_the_steps(tmp_path, flags):
    result = compiled(tmp_path, decoder(), *flags)
    assert "Chain" in operators(result)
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
