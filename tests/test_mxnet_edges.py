"""MXNet's functions keep their precision at the edges."""

import json

import numpy as np
import pytest
from support import cleave, run_model

BELOW_HALF, ODD = np.nextafter(np.float32(0.5), np.float32(0)), 2**23 + 1


@pytest.mark.parametrize(
    ("op", "attributes", "x", "expected"),
    [
        ("log1p", {}, [1e-8, -3e-7], [1e-8, -3e-7]),
        ("expm1", {}, [1e-8, -3e-7], [1e-8, -3e-7]),
        ("round", {}, [BELOW_HALF, -2.5, ODD], [0, -3, ODD]),
        ("rint", {}, [1.5, -1.5, ODD], [1, -2, ODD]),
        ("_mod_scalar", {"scalar": "7"}, [2**30, -1], [2**30 % 7, 6]),
        ("max", {}, [1, np.nan, 0], [np.nan]),
    ],
)
def test_edge_values(tmp_path, op, attributes, x, expected):
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": op, "name": "y", "attrs": attributes, "inputs": [[0, 0]]},
    ]
    (tmp_path / "net-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0]]}))
    cleave("compile", tmp_path / "net-symbol.json", "-o", tmp_path / "model.onnx", "--input", f"x[{len(x)}]")
    (got,) = run_model(tmp_path / "model.onnx", {"x": np.float32(x)})
    np.testing.assert_allclose(got, expected, rtol=1e-6 if op in ("log1p", "expm1") else 0)
