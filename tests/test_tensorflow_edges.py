"""TensorFlow's rarer operators, its edge values, its state and its assertions."""

import numpy as np
import onnx
import pytest
from cases import assert_same_arrays, case_names, load_case, named_results, refusal
from support import cleave, noise, open_session, operators
from test_tensorflow import VECTOR, text_graph

TESTED_APART = {"state", "writes_in_a_branch"}


def case(name):
    return load_case("tensorflow_edges", name)


def variable(name, op="VarHandleOp"):
    return name, op, "", VECTOR[3]


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", sorted(set(case_names("tensorflow_edges")) - TESTED_APART))
def test_the_answers_are_tensorflows(tmp_path, name, target):
    result = case(name).compile(tmp_path / "model.onnx", "--target", target, "--no-verify")
    onnx.checker.check_model(result, full_check=True)
    case(name).check(named_results(open_session(result, kernels=target == "cpu")))


def test_doubles_keep_their_precision(tmp_path):
    run = named_results(open_session(case("doubles").compile(tmp_path / "model.onnx")))
    inputs, expected = next(case("doubles").runs())
    for name, got in run(inputs).items():
        np.testing.assert_allclose(got, expected[name], rtol=1e-12, err_msg=name)


def test_gelu_is_still_fused_from_erfc(tmp_path):
    model = load_case("tensorflow", "keras_convolutions")
    assert "Gelu" in operators(model.compile(tmp_path / "model.onnx", "--target", "onnx", "--opset", "20"))


def test_variables_that_are_written_are_fed_back(tmp_path):
    session = open_session(case("state").compile(tmp_path / "model.onnx"))
    first, *others = session.get_inputs()
    assert (first.name, {port.name for port in others}) == ("x", {"total", "cache", "step"})
    assert [port.name for port in session.get_outputs()] == ["output_0", *(f"{port.name}.next" for port in others)]
    state = {port.name: np.zeros(port.shape, np.int32 if port.name == "step" else np.float32) for port in others}
    for inputs, expected in case("state").runs():
        y, *written = session.run(None, inputs | state)
        assert_same_arrays({"output_0": y}, expected)
        state = dict(zip(state, written, strict=True))


@pytest.mark.parametrize(
    "nodes",
    [
        [
            variable("v"),
            ("write", "AssignAddVariableOp", "v x", {}),
            ("group", "NoOp", "^write", {}),
            ("read", "ReadVariableOp", "v ^group", {}),
        ],
        [variable("v", "VariableV2"), ("write", "AssignAdd", "v x", {}), ("read", "Identity", "v ^write", {})],
    ],
)
def test_a_read_sees_the_write_that_it_waits_for(tmp_path, nodes):
    graph = text_graph(tmp_path, VECTOR, *nodes, ("y", "Mul", "x read", {}))
    cleave("compile", graph, "-o", tmp_path / "model.onnx", "--output", "y")
    x, v = noise(4), noise(4, seed=1)
    results = named_results(open_session(tmp_path / "model.onnx"))({"x": x, "v": v})
    assert_same_arrays(results, {"y": x * (v + x), "v.next": v + x})


def test_a_write_in_a_branch_is_refused(tmp_path):
    assert "writes a variable in a branch" in refusal(case("writes_in_a_branch").model, tmp_path)


@pytest.mark.parametrize("name", ["assertion", "assertion_v1"])
def test_an_assertion_fails_the_run(tmp_path, name):
    session = open_session(case(name).compile(tmp_path / "model.onnx", "--no-verify"), optimise=True)
    with pytest.raises(Exception, match=r"check: .*assert_less"):
        session.run(None, {"x": np.full((3, 2), 11, np.float32)})


def test_an_einsum_into_a_diagonal_is_refused(tmp_path):
    graph = text_graph(tmp_path, VECTOR, ("y", "Einsum", "x", {"equation": 's: "i->ii"'}))
    assert "repeats an axis" in refusal(graph, tmp_path)
