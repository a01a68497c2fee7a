"""Strings motifs together into a model."""

import numpy as np
from onnx import helper

from . import arithmetic, attention, images, layout
from .draft import SYMBOLS, Draft, UnsuitableError, fixed, require


def between_transposes(g, x):
    require(x.rank > 1)
    perm = g.random.sample(range(x.rank), x.rank)
    y = layout.transpose_by(g, x, perm)
    for _ in range(g.pick(1, 2, 3)):
        y = g.pick(*arithmetic.MOTIFS, layout.slices, layout.pad, layout.concat, layout.split_and_join)(g, y)
    return layout.transpose_by(g, y, np.argsort(perm)) if y.rank == x.rank else y


def subgraph_from(g, x):
    """Nodes that compute a value of x's shape, and may read anything outside."""
    outer_nodes, outer_values = g.nodes, g.values
    g.nodes, g.values = [], list(outer_values)
    try:
        y = g.add("Identity", [g.pick(*MOTIFS)(g, x)])
        require(y.shape == x.shape)
        return g.nodes, y
    finally:
        g.nodes, g.values = outer_nodes, outer_values


def branch(g, x):
    size = layout.read_size(g, x, layout.random_axis(g, x))
    condition = g.hidden("Greater", [size, g.ints([2])])
    branches = {}
    for name in ("then_branch", "else_branch"):
        nodes, y = subgraph_from(g, x)
        branches[name] = helper.make_graph(nodes, name, [], [g.info(y.name, None)])
    return g.add("If", [condition], x.shape, **branches)


def loop(g, x):
    count, going, again = g.fresh_name(), g.fresh_name(), g.fresh_name()
    carried = type(x)(g.fresh_name(), x.shape)
    nodes, y = subgraph_from(g, carried)
    inputs = [g.info(count, [], np.int64), g.info(going, [], bool), g.info(carried.name, [None] * x.rank)]
    outputs = [g.info(again, [], bool), g.info(y.name, None)]
    body = helper.make_graph([*nodes, helper.make_node("Identity", [going], [again])], "body", inputs, outputs)
    return g.add("Loop", [g.ints(2), g.constant(True), x], x.shape, body=body)


MOTIFS = [
    *layout.MOTIFS,
    *arithmetic.MOTIFS,
    *images.MOTIFS,
    *attention.MOTIFS,
    between_transposes,
    between_transposes,
    branch,
    loop,
]


def input_shape(g):
    def size(symbols, *numbers):
        return SYMBOLS[g.pick(*symbols)] if is_dynamic and g.chance(0.6) else fixed(g.pick(*numbers))

    is_dynamic = g.chance(0.6)
    if g.chance(0.5):
        image = [size("N", 1, 2), fixed(g.pick(2, 3, 4, 4, 16)), size("H", 4, 6, 7), size("W", 4, 8)]
        return [*image[:2], size("T", 1, 2, 5), *image[2:]] if g.chance(0.15) else image
    shape = [size("NTE", 1, 2, 3, 4, 4, 6) for _ in range(g.pick(0, 1, 2, 2, 2, 3, 3, 4))]
    if shape and g.chance(0.7):
        shape[-1] = fixed(g.pick(1, 4, 4, 6, 8, 0 if g.chance(0.3) else 4))
    return shape


def generate(seed):
    """A model, and inputs for it in each world. It need not run in all of them."""
    g = Draft(seed)
    x = g.input(input_shape(g))
    ends = []
    for _ in range(g.random.randint(3, 16)):
        # Mostly a chain, so that the motifs meet. Starting anew from an inner value gives that a second reader.
        if g.chance(0.15):
            ends.append(x)
            x = g.pick(*g.values)
        sizes = [len(part) for part in (g.nodes, g.values, g.inputs)]
        try:
            x = g.pick(*MOTIFS)(g, x)
        except UnsuitableError:
            for part, size in zip((g.nodes, g.values, g.inputs), sizes, strict=True):
                del part[size:]
    ends += [g.pick(*g.values)] if g.chance(0.2) else []
    outputs = {value.name: value for value in [*ends, x]}
    return g.to_model(outputs.values()), g.feeds()
