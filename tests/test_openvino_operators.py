"""ONNX's own tests of operators pass in OpenVINO once written as IR. CLEAVE_ALL_CASES=1 runs more than a sample."""

import os
import re
import subprocess
from collections import Counter

import numpy as np
import onnx
from ir_support import load_ir
from support import CLEAVE, save
from test_node_cases import all_cases, as_array, inputs_of, run_case

CASES_FOR_EACH_OPERATOR = 1000 if os.environ.get("CLEAVE_ALL_CASES") else 2
# Where OpenVINO's CPU plugin has its own view of infinities, shifts past the width, a rounding tie or an idle Einsum.
OPENVINOS_OWN = re.compile(
    r"expanded|bitshift.*(width|negative)|cast.*DOUBLE|mod_float_edge|tied_maxima|m.._empty_set|einsum_scalar|dynamicquantizelinear$"
)


def with_constant_settings(model, inputs):
    """OpenVINO needs the rank of every result, so the inputs that hold axes and sizes become constants."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.ir_version = max(copy.ir_version, 4)
    is_resize = copy.graph.node[0].op_type in ("Resize", "Upsample", "NonMaxSuppression")
    for declared in list(copy.graph.input)[1:]:
        value = inputs[declared.name]
        if isinstance(value, np.ndarray) and value.ndim <= 1 and (value.dtype.kind == "i" or is_resize):
            copy.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
            copy.graph.input.remove(declared)
    return copy


def check_ir(path, model, case, inputs):
    results = load_ir(path)({declared.name: inputs[declared.name] for declared in model.graph.input})
    for output, expected in zip(model.graph.output, map(as_array, case.data_sets[0][1]), strict=True):
        np.testing.assert_allclose(results[output.name], expected, rtol=case.rtol, atol=1e-5, strict=True)


def test_what_is_written_is_right(tmp_path):
    tried, passed, failures = Counter(), 0, []
    source, result = tmp_path / "source.onnx", tmp_path / "result.xml"
    for case in all_cases():
        operator = case.model.graph.node[0].op_type
        if (
            tried[operator] == CASES_FOR_EACH_OPERATOR
            or OPENVINOS_OWN.search(case.name)
            or "float16" in case.name.lower()
        ):
            continue
        try:
            inputs = inputs_of(case)
            model = with_constant_settings(case.model, inputs)
            run_case(save(model, source), case, inputs)
        except Exception:  # ONNX Runtime lacks the operator or the type, or answers differently.
            continue
        tried[operator] += 1
        done = subprocess.run(
            [CLEAVE, "compile", source, "-o", result, "--no-verify"], capture_output=True, text=True, check=False
        )
        if done.returncode == 1:
            print("refused", case.name, done.stderr.splitlines()[:2][-1])
            continue
        try:
            assert done.returncode == 0, done.stderr
            check_ir(result, model, case, inputs)
            passed += 1
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[-200:]}")
    print(f"{passed} of {tried.total()} cases were written and passed")
    assert not failures, "\n".join(failures)
    assert passed > 250
