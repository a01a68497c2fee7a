"""Times `cleave compile` on chains of two lengths. Ten times the nodes should take about ten times as long.

./dev bench scaling [--nodes 20000 200000] [--chain NAME]
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable

import numpy as np
import onnx
from common import CLEAVE
from onnx.helper import make_node

CONSTANTS = {
    "gain": np.linspace(0.99, 1.01, 8, dtype=np.float32),
    "weights": np.eye(8, dtype=np.float32),
    "zero": np.array([0]),
    "halves": np.array([2, 4]),
}

# One link of a chain: nodes from the first name to the second.
Link = Callable[[str, str], list[onnx.NodeProto]]


def untouched(x: str, y: str) -> list[onnx.NodeProto]:
    return [make_node("Tanh", [x], [f"{y}t"]), make_node("Add", [f"{y}t", "x"], [y])]


def no_ops(x: str, y: str) -> list[onnx.NodeProto]:
    return [make_node("Identity", [x], [f"{y}i"]), make_node("Dropout", [f"{y}i"], [y])]


def transposes(x: str, y: str) -> list[onnx.NodeProto]:
    return [
        make_node("Transpose", [x], [f"{y}t"]),
        make_node("Tanh", [f"{y}t"], [f"{y}a"]),
        make_node("Transpose", [f"{y}a"], [y]),
    ]


def layers(x: str, y: str) -> list[onnx.NodeProto]:
    return [
        make_node("MatMul", [x, "weights"], [f"{y}p"]),
        make_node("Mul", [f"{y}p", "gain"], [f"{y}m"]),
        make_node("Add", [f"{y}m", "gain"], [f"{y}a"]),
        make_node("Relu", [f"{y}a"], [y]),
    ]


def shapes(x: str, y: str) -> list[onnx.NodeProto]:
    return [
        make_node("Shape", [x], [f"{y}s"]),
        make_node("Gather", [f"{y}s", "zero"], [f"{y}n"]),
        make_node("Concat", [f"{y}n", "halves"], [f"{y}c"], axis=0),
        make_node("Reshape", [x, f"{y}c"], [f"{y}r"]),
        make_node("Softmax", [f"{y}r"], [f"{y}a"]),
        make_node("Reshape", [f"{y}a", f"{y}s"], [y]),
    ]


CHAINS: dict[str, Link] = {link.__name__: link for link in (untouched, no_ops, transposes, layers, shapes)}


def chain(link: Link, length: int) -> onnx.ModelProto:
    nodes = link("x", "v0")
    while len(nodes) < length:
        nodes += link(nodes[-1].output[0], f"v{len(nodes)}")
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 8])]
        for name in ("x", nodes[-1].output[0])
    ]
    constants = [onnx.numpy_helper.from_array(value, name) for name, value in CONSTANTS.items()]
    graph = onnx.helper.make_graph(nodes, "chain", ends[0], ends[1], constants)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])


def seconds_to_compile(model: onnx.ModelProto) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, result = f"{folder}/source.onnx", f"{folder}/result.onnx"
        onnx.save(model, source)
        start = time.perf_counter()
        subprocess.run(
            [CLEAVE, "compile", source, "-o", result, "--target", "onnx", "--no-verify", "--quiet"], check=True
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the compiler on chains of two lengths.")
    parser.add_argument("--nodes", type=int, nargs=2, default=[20_000, 200_000])
    parser.add_argument("--chain", choices=CHAINS, action="append", help="only this kind; repeatable")
    arguments = parser.parse_args()
    print(f"{'chain':12}{arguments.nodes[0]:>10}{arguments.nodes[1]:>10}{'ratio':>8}")
    for name in arguments.chain or CHAINS:
        short, long = (seconds_to_compile(chain(CHAINS[name], length)) for length in arguments.nodes)
        print(f"{name:12}{short:9.2f}s{long:9.2f}s{long / short:8.1f}", flush=True)


if __name__ == "__main__":
    main()
