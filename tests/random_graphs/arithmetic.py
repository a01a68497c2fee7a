"""Elementwise motifs, formulas and matrix products. Now and then a formula has one thing wrong."""

import math

import numpy as np
from onnx import TensorProto

from .draft import broadcast, constant_of, fixed, require
from .layout import random_axis, reshape_to


def nearly(g, value):
    return g.number(value * 1.1 + 0.1 if g.chance(0.05) else [value] if g.chance(0.1) else value)


def operand_for(g, x):
    """Sizes of a constant that varies along one axis of x, or along none. Now and then it widens x."""
    axis = g.pick(min(1, x.rank - 1), x.rank - 1, g.random.randrange(-1, x.rank))
    if axis < 0 or g.chance(0.2):
        return [1] * g.pick(0, 0, 1, min(x.rank + 1, 5))
    size = g.pick(1, 1, 3) if x.shape[axis] == fixed(1) else constant_of(x.shape[axis]) or 1
    return [1] * g.pick(0, axis) + [size] + [1] * (x.rank - 1 - axis)


def unary(g, x):
    op = g.pick("Relu", "Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Identity", "Dropout", "Sin")
    return g.add(op, [g.add(op, [x]) if g.chance(0.2) else x])


def affine(g, x):
    for _ in range(g.pick(1, 1, 2, 4)):
        op, sizes = g.pick("Add", "Sub", "Mul", "Div"), operand_for(g, x)
        neutral = g.chance(0.15)
        constant = g.number(np.full(sizes, op in ("Mul", "Div"))) if neutral else g.weight(*sizes)
        x = g.add(op, [x, constant]) if op == "Div" else g.either_order(op, x, constant)
    return x


def binary(g, x):
    def fits(y):
        return all(fixed(1) in (a, b) or a == b for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))

    other = g.input(x.shape[g.pick(0, 0, 1) :]) if g.chance(0.2) else g.pick(*filter(fits, g.values))
    return g.either_order(g.pick("Add", "Add", "Sub", "Mul", "Max", "Min", "Sum"), x, other)


def batch_norm(g, x):
    require(x.rank > 1 and constant_of(x.shape[1]) and all(min(size) > 0 for size in x.shape[1:]))
    channels = x.shape[1][0]
    parameters = [g.weight(channels), g.weight(channels), g.weight(channels), g.weight(channels, positive=True)]
    return g.add("BatchNormalization", [x, *parameters], x.shape, epsilon=g.pick(1e-5, 0.1))


def bounds(g, x):
    for _ in range(2):
        low, high = (g.number(g.pick(-1, -0.5, 0, 0, 0.5, 1)) for _ in range(2))
        op, inputs = g.pick(
            ("Relu", []), ("Max", [low]), ("Min", [high]), ("Clip", [g.pick(low, None), high]), ("Clip", [low])
        )
        x = g.add(op, [x, *inputs])
    return x


def casts(g, x):
    own = g.info("", []).type.tensor_type.elem_type
    # Only inputs are rounded: a computed value could fall on either side of a step.
    lossy = [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL]
    y = x
    for _ in range(g.pick(1, 2, 3)):
        y = g.hidden("Cast", [y], to=g.pick(own, TensorProto.DOUBLE, *(lossy if x in g.inputs else [])))
    return g.add("Cast", [y], x.shape, to=own)


def product_of(g, *factors):
    first, second, third = g.random.sample(factors, 3)
    return g.either_order("Mul", g.add("Mul", [first, second]), third)


def gelu(g, x):
    if g.chance(0.5):
        op, factor = g.pick(("Div", 2**0.5), ("Mul", 2**-0.5))
        curve = g.add("Erf", [g.add(op, [x, nearly(g, factor)])])
    else:
        cube = g.add("Pow", [x, g.number(3)]) if g.chance(0.5) else product_of(g, x, x, x)
        cubic = g.either_order("Add", x, g.either_order("Mul", cube, nearly(g, 0.044715)))
        curve = g.add("Tanh", [g.either_order("Mul", cubic, nearly(g, math.sqrt(2 / math.pi)))])
    return product_of(g, x, nearly(g, 0.5), g.either_order("Add", curve, nearly(g, 1)))


def gate(g, x):
    def hard():
        ramp = g.add("Clip", [g.add("Add", [x, nearly(g, 3)]), g.number(0), g.number(g.pick(6, 6, 5))])
        return g.add("Div", [ramp, nearly(g, 6)])

    curve = g.pick(
        hard,
        lambda: g.add("Sigmoid", [g.add("Mul", [x, g.number(g.pick(1, 1.702))])]),
        lambda: g.add("HardSigmoid", [x], alpha=g.pick(1 / 6, 0.2)),
        lambda: g.add("Tanh", [g.add("Softplus", [x])]),
        lambda: g.add("Reciprocal", [g.hidden("Add", [g.hidden("Exp", [g.add("Neg", [x])]), g.number(1)], x.shape)]),
    )()
    return g.either_order("Mul", x, curve)


def leaky(g, x):
    leak = g.either_order("Mul", x, g.number(g.pick(0.1, 0.5, 2, -1)))
    if g.chance(0.3):
        below = g.add("Relu", [g.add("Neg", [x])]) if g.chance(0.5) else g.add("Min", [x, g.number(0)])
        return g.either_order(
            g.pick("Add", "Sub"), g.add("Relu", [x]), g.add("Mul", [below, g.weight(*operand_for(g, x))])
        )
    if g.chance(0.5):
        return g.either_order("Max", x, leak)
    condition = g.hidden(g.pick("Greater", "Less"), [x, g.number(0)])
    return g.add("Where", [g.hidden("Not", [condition]) if g.chance(0.3) else condition, x, leak], x.shape)


def normalisation(g, x):
    axis = g.pick(x.rank - 1, x.rank - 1, random_axis(g, x))
    axes = g.pick([axis], list(range(axis, x.rank)), list(range(min(2, axis), x.rank)))
    centred = g.add("Sub", [x, g.reduce("ReduceMean", x, axes)]) if g.chance(0.6) else x
    square = g.add("Pow", [centred, g.number(2)]) if g.chance(0.5) else g.add("Mul", [centred, centred])
    root = g.add("Sqrt", [g.either_order("Add", g.reduce("ReduceMean", square, axes), g.number(g.pick(0.05, 0.5)))])
    unit = (
        g.add("Div", [centred, root]) if g.chance(0.5) else g.either_order("Mul", centred, g.add("Reciprocal", [root]))
    )
    return affine(g, unit)


def unit_length(g, x):
    x = g.add("Add", [g.add("Abs", [x]), g.number(0.5)])
    axis = random_axis(g, x)
    require(min(x.shape[axis]) > 0)
    return g.add("Div", [x, g.add("Sqrt", [g.reduce("ReduceSum", g.add("Mul", [x, x]), [axis])])])


def softmax(g, x):
    axis = random_axis(g, x)
    if g.chance(0.6):
        return g.add(g.pick("Softmax", "LogSoftmax"), [x], axis=g.spelled(axis, x.rank))
    weights = g.add("Exp", [g.add("Sub", [x, g.reduce("ReduceMax", x, [axis])])])
    return g.add("Div", [weights, g.reduce("ReduceSum", weights, [axis])])


def reduction(g, x):
    axes = g.pick([random_axis(g, x)], list(range(min(2, x.rank - 1), x.rank)))
    op, keepdims = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax"), g.pick(0, 1)
    y = g.reduce(op, x, axes, keepdims)
    if y.rank > 0 and g.chance(0.2):
        return g.reduce(op, y, [random_axis(g, y)], keepdims)
    if g.chance(0.4):
        return reshape_to(g, y, [fixed(1) if axis in axes else size for axis, size in enumerate(x.shape)])
    return y


def linear(g, x):
    require(x.rank > 0 and constant_of(x.shape[-1]))
    x = affine(g, x) if g.chance(0.3) else x
    inner, outer = x.shape[-1][0], g.pick(1, 3, 4, 8, x.shape[-1][0])
    shape = [*x.shape[:-1], fixed(outer)]
    if x.rank == 2 and g.chance(0.5):
        flip = g.pick(0, 1)
        weights = g.weight(outer, inner) if flip else g.weight(inner, outer)
        bias = g.pick([], [g.weight(outer)], [g.weight()], [g.weight(1, outer)])
        y = g.add("Gemm", [x, weights, *bias], shape, transB=flip, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    else:
        y = g.add("MatMul", [x, g.weight(inner, outer)], shape)
    return g.pick(affine, affine, batch_norm, unary)(g, y)


def product_of_values(g, x):
    require(x.rank > 1 and min(x.shape[-1]) > 0)
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    other = g.pick(*(y for y in g.values if y.shape == x.shape))
    turned = g.add("Transpose", [other], [x.shape[axis] for axis in swap], perm=swap)
    shape = [*broadcast(x.shape[:-2]), x.shape[-2], x.shape[-2]]
    return g.add("Tanh", [g.add("Mul", [g.add("MatMul", [x, turned], shape), g.number(0.1)])])


MOTIFS = [
    *(unary, unary, affine, affine, binary, binary, batch_norm, bounds, casts, gelu, gate, leaky, normalisation),
    *(unit_length, softmax, reduction, linear, linear, product_of_values),
]
