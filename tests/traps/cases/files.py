"""How the result reaches the disk."""

import onnx
from blocks import batch_norm, batch_norm_weights
from case import Case, i64, model, rand, trap
from checks import does_not_grow, overwrites_cleanly, repeats_exactly, works_in_place


def _two_layers() -> onnx.ModelProto:
    graph = """(float[2,48] x) => (y) {
        h = MatMul(x, first)
        t = Transpose<perm=[1,0]>(second)
        r = Relu(h)
        y = MatMul(r, t)
    }"""
    return model(graph, first=rand(48, 48), second=rand(48, 48))


def _many_rewrites(branches: int) -> onnx.ModelProto:
    nodes, weights = [], {"flat": i64([1, -1])}
    for i in range(branches):
        nodes += [f"c{i} = Conv(x, w{i})", f"n{i} = {batch_norm(f'c{i}', f'bn{i}')}", f"d{i} = Identity(n{i})"]
        nodes += [f"a{i} = Relu(d{i})", f"b{i} = Relu(d{i})", f"s{i} = Add(a{i}, b{i})", f"y{i} = Reshape(s{i}, flat)"]
        weights |= {f"w{i}": rand(3, 2, 1, 1)} | batch_norm_weights(3, f"bn{i}")
    outputs = ", ".join(f"y{i}" for i in range(branches))
    return model(f"(float[1,2,4,4] x) => ({outputs}) {{ {' '.join(nodes)} }}", **weights)


@trap
def external_weights_saved_twice() -> Case:
    """Weights kept beside the model reach another folder, and a second save does not append to them."""
    return Case(_two_layers(), external=True, checks=[does_not_grow, overwrites_cleanly])


@trap
def external_weights_in_place() -> Case:
    """Writing over the input must not destroy weights that are still being read."""
    return Case(_two_layers(), external=True, checks=[works_in_place])


@trap
def repeatable() -> Case:
    """Twenty runs on a model with many rewrites give the same bytes."""
    return Case(_many_rewrites(4), checks=[repeats_exactly(20)])
