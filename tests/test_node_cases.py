"""ONNX's own test of each operator still passes after compiling, wherever a stock ONNX Runtime passes it."""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from support import cleave, open_session, save


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases compute their answers as they load, overflows included.
        return collect_testcases(None)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(got, want, case):
    if isinstance(want, list):
        for got_element, want_element in zip(got, want, strict=True):
            assert_same(got_element, want_element, case)
    elif want is None:
        assert got is None
    else:
        got, want = np.asarray(got), np.asarray(as_array(want))
        assert got.shape == want.shape
        if want.dtype.kind in "OUS":
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol, strict=True)


def run_case(path, case, inputs, kernels=False):
    session = open_session(path, kernels=kernels)
    outputs = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    assert_same(outputs, list(case.data_sets[0][1]), case)


def with_constant_inputs(model, inputs, first):
    """A copy in which each input from `first` on that is a tensor is an initializer."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.ir_version = max(copy.ir_version, 4)
    for declared in list(copy.graph.input)[first:]:
        if declared.type.HasField("tensor_type"):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(inputs[declared.name], declared.name))
            copy.graph.input.remove(declared)
    return copy


def inputs_of(case):
    values = [as_array(value) for value in case.data_sets[0][0]]
    values = [np.asarray(value) if isinstance(value, np.generic) else value for value in values]
    return {declared.name: value for declared, value in zip(case.model.graph.input, values, strict=False)}


def compile_cases(folder, target, first_constant):
    """How many cases were compiled and passed, and what went wrong with the others that the runtime passes."""
    passed, failures = 0, []
    source, result = folder / "source.onnx", folder / "result.onnx"
    for case in all_cases():
        try:
            inputs = inputs_of(case)
            model = case.model if first_constant is None else with_constant_inputs(case.model, inputs, first_constant)
            run_case(save(model, source), case, inputs)
        except Exception:  # The runtime lacks the operator or the type, or answers differently.
            continue
        try:
            cleave("compile", source, "-o", result, "--target", target, "--no-verify", "--quiet")
            onnx.checker.check_model(result)
            run_case(result, case, inputs, kernels=target == "cpu")
            passed += 1
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    return passed, failures


# The kernels take constant weights, so for them only the first input is fed.
@pytest.mark.parametrize(
    ("target", "first_constant"), [("onnx", None), ("onnx", 0), ("cpu", 1)], ids=["inputs", "constants", "kernels"]
)
def test_node_cases_pass_after_compiling(tmp_path, target, first_constant):
    passed, failures = compile_cases(tmp_path, target, first_constant)
    print(f"{passed} of {len(all_cases())} cases compiled and passed")
    assert not failures, "\n".join(failures)
    assert passed > 1000
