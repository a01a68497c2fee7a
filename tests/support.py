"""Makes small models, and runs cleave and a stock ONNX Runtime on them."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
PLAIN_BUILD = ROOT / "build"
# `./dev test address` sets this.
SANITIZED_BUILD = os.environ.get("CLEAVE_SANITIZED_BUILD")
# `./dev test gpu` sets this.
HAS_A_GPU = "CLEAVE_TEST_GPU" in os.environ
CLEAVE = Path(SANITIZED_BUILD or PLAIN_BUILD) / "bin" / "cleave"
DECODER = ROOT / "examples" / "decoder" / "decoder.onnx"


def cleave(*arguments, status=0, **options):
    """Runs the program and checks its exit status."""
    command = [CLEAVE, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)
    assert result.returncode == status, f"exit {result.returncode}: {result.stderr}"
    return result


def cleave_json(*arguments, status=0):
    return json.loads(cleave(*arguments, "--json", status=status).stdout)


@cache
def kernels_path():
    """Never that of a sanitized build, which Python could not load."""
    return subprocess.check_output([PLAIN_BUILD / "bin" / "cleave", "info", "--kernels"], text=True).strip()


def make_model(text, opset=18, imports="", **constants):
    """Parses `(inputs) => (outputs) {nodes}` in ONNX's text syntax. Keywords become initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def open_session(path, optimise=False, kernels=False):
    """A session of ONNX Runtime's own Python package."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if kernels:
        options.register_custom_ops_library(kernels_path())
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_model(path, feed, optimise=False, kernels=False):
    return open_session(path, optimise, kernels).run(None, feed)


def assert_close(actual, expected, tolerance=1e-5):
    """Lists of arrays, within a share of each expected array's largest magnitude."""
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), equal_nan=False)


def steps(model):
    """The nodes of the main graph, with the steps of each Chain in its place."""
    bodies = {function.overload: function.node for function in model.functions if function.name == "Chain"}
    return [
        step for node in model.graph.node for step in (bodies[node.overload] if node.op_type == "Chain" else [node])
    ]


def operators(path):
    """A step of a Chain calls a function whose name is its operator's with a suffix."""
    found = steps(onnx.load(path, load_external_data=False))
    return [node.op_type.split("_")[0] if node.domain == "ai.cleave" else node.op_type for node in found]


def compile_and_compare(folder, text, feed, *flags, tolerance=2e-5, **constants):
    """Returns the result's operators."""
    source = save(make_model(text, **constants), folder / "source.onnx")
    cleave("compile", source, "-o", folder / "result.onnx", *flags)
    for kernels in (False, True):
        assert_close(run_model(folder / "result.onnx", feed, kernels=kernels), run_model(source, feed), tolerance)
    return operators(folder / "result.onnx")
