"""A graph under construction.

Shapes are followed by example: a size is a tuple with its value in each of the worlds that the graph will run in.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

WORLDS = 3
SYMBOLS = {"N": (2, 0, 1), "T": (3, 5, 1), "H": (6, 7, 12), "W": (8, 5, 6), "E": (4, 2, 0)}
INT64_MAX = 2**63 - 1


def fixed(number):
    return (number,) * WORLDS


def constant_of(size):
    """The size's one value, or None if it varies."""
    return size[0] if size == fixed(size[0]) else None


def each(function, *sizes):
    return tuple(function(*values) for values in zip(*sizes, strict=True))


def product(sizes):
    return tuple(math.prod(size[world] for size in sizes) for world in range(WORLDS))


def broadcast(*shapes):
    by_world = [np.broadcast_shapes(*([size[w] for size in shape] for shape in shapes)) for w in range(WORLDS)]
    return list(zip(*by_world, strict=True))


class UnsuitableError(Exception):
    """A motif does not apply to the value that it was given."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclass
class Value:
    name: str
    shape: list

    @property
    def rank(self):
        return len(self.shape)


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 14, 17, 17, 18, 18, 20, 23, 24, 25])
        self.dtype = self.random.choices([np.float32, np.float16, np.float64], [20, 2, 1])[0]
        self.nodes, self.initializers, self.inputs, self.values = [], [], [], []
        self.weights = {}
        self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def fresh_name(self):
        self.names += 1
        return f"v{self.names}"

    def info(self, name, sizes, dtype=None):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)), sizes
        )

    def input(self, shape):
        """A new input. A size that varies and is not one of the symbols gets a name of its own."""
        value = Value(self.fresh_name(), list(shape))
        self.inputs.append(value)
        self.values.append(value)
        return value

    def constant(self, array):
        name = self.fresh_name()
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return Value(name, [fixed(size) for size in np.shape(array)])

    def ints(self, values):
        return self.constant(np.array(values, np.int64))

    def number(self, value):
        return self.constant(np.array(value, self.dtype))

    def weight(self, *sizes, positive=False):
        """Noise away from 0. Often it is a constant that other nodes read too."""
        key = (sizes, positive)
        if key not in self.weights or self.chance(0.6):
            noise = self.numbers.uniform(0.3, 1.2, sizes) * (1 if positive else self.numbers.choice([-1, 1], sizes))
            self.weights[key] = self.number(noise)
        return self.weights[key]

    def multiple(self, op, inputs, shapes, **attributes):
        outputs = [Value(self.fresh_name(), list(shape)) for shape in shapes]
        names = [value.name if value else "" for value in inputs]
        self.nodes.append(helper.make_node(op, names, [value.name for value in outputs], **attributes))
        return outputs

    def hidden(self, op, inputs, shape=(), **attributes):
        """A value that other motifs may not read: it is of another type, or unbounded."""
        return self.multiple(op, inputs, [shape], **attributes)[0]

    def add(self, op, inputs, shape=None, **attributes):
        """By default the node is elementwise."""
        shape = broadcast(*(value.shape for value in inputs if value)) if shape is None else shape
        require(max(product(shape)) <= 50_000 and all(min(size) >= 0 for size in shape))
        self.values.append(self.hidden(op, inputs, shape, **attributes))
        return self.values[-1]

    def either_order(self, op, a, b):
        return self.add(op, self.pick([a, b], [b, a]))

    def axes_operands(self, op, x, axes):
        """Inputs and attributes, for the operators whose axes became an input."""
        if self.opset >= (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return [x, self.ints(axes)], {}
        return [x], {"axes": axes}

    def spelled(self, axis, rank):
        return axis - rank if self.chance(0.4) else axis

    def reduce(self, op, x, axes, keepdims=1):
        require(all(min(x.shape[axis]) > 0 for axis in axes) or op == "ReduceSum")
        shape = [
            fixed(1) if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes
        ]
        # ONNX Runtime ignores negative axes when the tensor is empty.
        spelled = [self.spelled(axis, x.rank) if min(product(x.shape)) > 0 else axis for axis in axes]
        inputs, attributes = self.axes_operands(op, x, spelled)
        return self.add(op, inputs, shape, keepdims=keepdims, **attributes)

    def to_model(self, outputs):
        symbols = {sizes: name for name, sizes in SYMBOLS.items()}

        def declared(size):
            return size[0] if constant_of(size) is not None else symbols.get(size, "_".join(["s", *map(str, size)]))

        inputs = [self.info(value.name, [declared(size) for size in value.shape]) for value in self.inputs]
        results = [self.info(value.name, [None] * value.rank) for value in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def feeds(self):
        return [
            {
                x.name: np.array(self.numbers.standard_normal([size[world] for size in x.shape]), self.dtype)
                for x in self.inputs
            }
            for world in range(WORLDS)
        ]
