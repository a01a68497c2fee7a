"""Motifs that move elements about, and the shape arithmetic that drives them."""

import numpy as np
from onnx import TensorProto

from .draft import INT64_MAX, constant_of, each, fixed, product, require


def read_size(g, x, axis):
    """One size of x as a vector, in one of the exporters' spellings."""
    if g.opset >= 15 and g.chance(0.3):
        return g.hidden("Shape", [x], start=axis, end=axis + 1)
    shape = g.hidden("Shape", [x])
    if g.chance(0.3):
        return g.hidden("Slice", [shape, g.ints([axis]), g.ints([axis + 1])])
    size = g.hidden("Gather", [shape, g.ints(g.spelled(axis, x.rank))])
    if g.chance(0.2):
        size = g.hidden("Cast", [g.hidden("Cast", [size], to=TensorProto.INT32)], to=TensorProto.INT64)
    inputs, attributes = g.axes_operands("Unsqueeze", size, [0])
    return g.hidden("Unsqueeze", inputs, **attributes)


def compute_size(g, size):
    """A vector with this size, from values that have it or its factors."""
    if constant_of(size) is not None and g.chance(0.8):
        return g.ints([size[0]])
    places = [(x, axis) for x in g.values for axis in range(x.rank) if x.shape[axis] != fixed(1)]
    g.random.shuffle(places)
    for x, axis in places:
        if x.shape[axis] == size:
            return read_size(g, x, axis)
    if constant_of(size) is not None:
        return g.ints([size[0]])
    for x, axis in places:
        for divisor in (2, 3):
            if each(lambda n, d=divisor: n // d, x.shape[axis]) == size:
                return g.hidden("Div", [read_size(g, x, axis), g.ints([divisor])])
        for y, other in places:
            if product([x.shape[axis], y.shape[other]]) == size:
                return g.hidden("Mul", [read_size(g, x, axis), read_size(g, y, other)])
    return require(False)


def reshape_to(g, x, shape):
    # A computed 0 copies a size, which is a model's bug and not its meaning, unless allowzero is set.
    copies = [axis < x.rank and x.shape[axis] == size for axis, size in enumerate(shape)]
    awkward = [axis for axis, size in enumerate(shape) if min(size) == 0 and not copies[axis]]
    allow_zero = g.opset >= 14 and (len(awkward) > 0 or g.chance(0.2))
    inferred = g.random.randrange(len(shape)) if shape and not allow_zero and g.chance(0.4) else None
    if awkward and not allow_zero:
        require(len(awkward) == 1)
        inferred = awkward[0]

    def entry(axis, size):
        if axis == inferred:
            return -1
        return 0 if copies[axis] and not allow_zero and g.chance(0.5) else constant_of(size)

    entries = [entry(axis, size) for axis, size in enumerate(shape)]
    if None in entries or (shape and g.chance(0.2)):
        parts = [g.ints([e]) if e in (0, -1) else compute_size(g, size) for e, size in zip(entries, shape, strict=True)]
        target = g.hidden("Concat", parts, axis=0)
    else:
        target = g.ints(entries)
    return g.add("Reshape", [x, target], shape, **({"allowzero": 1} if allow_zero else {}))


def transpose_by(g, x, perm):
    return g.add("Transpose", [x], [x.shape[axis] for axis in perm], perm=[int(axis) for axis in perm])


def random_axis(g, x):
    require(x.rank > 0)
    return g.random.randrange(x.rank)


def resized(x, axis, size):
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]


def transpose(g, x):
    require(x.rank > 1)
    return transpose_by(g, x, g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    axis = random_axis(g, x)
    factors = [factor for factor in (1, 2, 3) if all(n % factor == 0 for n in x.shape[axis])]
    if g.chance(0.5) and x.rank < 5:
        factor = g.pick(*factors)
        halves = [fixed(factor), each(lambda n: n // factor, x.shape[axis])][:: g.pick(1, -1)]
        return reshape_to(g, x, [*x.shape[:axis], *halves, *x.shape[axis + 1 :]])
    return reshape_to(g, x, [*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])


def reshape_like_another(g, x):
    other = g.pick(*(y for y in g.values if product(y.shape) == product(x.shape)))
    if min(product(x.shape)) > 0 and g.chance(0.5):
        return g.add("Reshape", [x, g.hidden("Shape", [other])], other.shape)
    return reshape_to(g, x, other.shape)


def flatten(g, x):
    axis = random_axis(g, x)
    return g.add("Flatten", [x], [product(x.shape[:axis]), product(x.shape[axis:])], axis=axis)


def unsqueeze(g, x):
    require(x.rank < 5)
    axis = g.random.randint(0, x.rank)
    inputs, attributes = g.axes_operands("Unsqueeze", x, [g.spelled(axis, x.rank + 1)])
    return g.add("Unsqueeze", inputs, [*x.shape[:axis], fixed(1), *x.shape[axis:]], **attributes)


def squeeze(g, x):
    require(fixed(1) in x.shape)
    axis = x.shape.index(fixed(1))
    inputs, attributes = g.axes_operands("Squeeze", x, [g.spelled(axis, x.rank)])
    return g.add("Squeeze", inputs, x.shape[:axis] + x.shape[axis + 1 :], **attributes)


def expand(g, x):
    require(x.rank > 0)
    choices = [fixed(1), fixed(2), *g.inputs[0].shape]
    shape = [g.pick(*choices) if size == fixed(1) else size for size in x.shape]
    parts = [
        g.ints([1]) if new == old and g.chance(0.5) else compute_size(g, new)
        for old, new in zip(x.shape, shape, strict=True)
    ]
    return g.add("Expand", [x, g.hidden("Concat", parts, axis=0)], shape)


def slice_axis(g, x, axis, start, end, step=1):
    def length(n):
        # Unlike Python, ONNX clamps a start before the beginning to 0 when it steps backwards.
        return len(range(n)[max(start, -n) : end : step])

    operands = [g.ints([number]) for number in (start, end, g.spelled(axis, x.rank), step)]
    return g.add("Slice", [x, *operands], resized(x, axis, each(length, x.shape[axis])))


def slices(g, x):
    for _ in range(g.pick(1, 2, 3)):
        start, end = g.pick(0, 0, 1, 2, -2, -3), g.pick(INT64_MAX, INT64_MAX, 100, 4, 3, -1)
        backwards = (g.pick(-1, -2, 100), g.pick(-INT64_MAX, -100, 0), g.pick(-1, -2))
        bounds = backwards if g.chance(0.2) else (start, end, g.pick(1, 1, 1, 2))
        x = slice_axis(g, x, random_axis(g, x), *bounds)
    return x


def cut(g, x, axis, sizes):
    if g.chance(0.5):
        ends = np.cumsum(sizes).tolist()
        return [slice_axis(g, x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]
    inputs, attributes = ([x, g.ints(sizes)], {}) if g.opset >= 13 else ([x], {"split": sizes})
    pieces = g.multiple("Split", inputs, [resized(x, axis, fixed(size)) for size in sizes], axis=axis, **attributes)
    g.values.extend(pieces)
    return pieces


def join(g, parts, axis):
    total = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    return g.add("Concat", parts, resized(parts[0], axis, total), axis=g.spelled(axis, parts[0].rank))


def split_and_join(g, x):
    axis = random_axis(g, x)
    size = constant_of(x.shape[axis])
    require(size)
    seams = sorted(g.random.randint(0, size) for _ in range(g.pick(0, 1, 2)))
    pieces = cut(g, x, axis, np.diff([0, *seams, size]).tolist())
    return join(g, g.pick(pieces, pieces, pieces[::-1], pieces[:2], [*pieces, x], [g.pick(*pieces)]), axis)


def concat(g, x):
    axis = random_axis(g, x)
    fitting = [y for y in g.values if y.rank == x.rank and resized(y, axis, 0) == resized(x, axis, 0)]
    parts = [x, g.pick(*fitting)]
    first = join(g, parts, axis)
    return g.pick(lambda: first, lambda: join(g, [first, x], axis), lambda: join(g, [*parts, x], axis))()


def pad_by(g, x, pads, value=None, mode="constant"):
    require(min(product(x.shape[1:])) > 0)
    shape = [each(lambda n, a=axis: n + pads[a] + pads[x.rank + a], size) for axis, size in enumerate(x.shape)]
    require(all(min(size) > 1 for axis, size in enumerate(x.shape) if min(pads[axis], pads[x.rank + axis]) < 0))
    return g.add("Pad", [x, g.ints(pads), *([] if value is None else [g.number(value)])], shape, mode=mode)


def pad(g, x):
    axis = random_axis(g, x)
    pads = [g.pick(0, 1, 2) if i % x.rank == axis else 0 for i in range(2 * x.rank)]
    padded = pad_by(g, x, pads, g.pick(None, None, 0, 1.5))
    if g.chance(0.4):
        return slice_axis(g, padded, axis, g.pick(pads[axis], pads[x.rank + axis]), -pads[x.rank + axis] or INT64_MAX)
    return padded


def gather(g, x):
    axis = random_axis(g, x)
    size = min(x.shape[axis])
    require(size > 0)
    indices = g.pick(list(range(size)), g.random.sample(range(size), size), [size - 1])
    return g.add("Gather", [x, g.ints(indices)], resized(x, axis, fixed(len(indices))), axis=axis)


def sequence(g, x):
    axis = random_axis(g, x)
    size = constant_of(x.shape[axis])
    require(size and min(product(x.shape)) > 0)
    lengths = [min(2, size - start) for start in range(0, size, 2)]
    pieces = g.hidden("SplitToSequence", [x, g.ints(g.pick(2, lengths))], axis=g.spelled(axis, x.rank))
    position = g.random.randrange(-len(lengths), len(lengths))
    return g.add("SequenceAt", [pieces, g.ints(position)], resized(x, axis, fixed(lengths[position])))


def size_as_number(g, x):
    """Shows a wrong size in the answer, even if no shape depends on it."""
    other = g.pick(*g.values)
    size = read_size(g, other, random_axis(g, other))
    for _ in range(g.pick(0, 1, 2, 3)):
        size = g.hidden(g.pick("Add", "Sub", "Mul", "Div", "Mod"), [size, g.ints([g.pick(2, 3, -2)])])
    number = g.hidden("Cast", [size], [fixed(1)], to=g.info("", []).type.tensor_type.elem_type)
    return g.add("Add", [x, g.add("Sin", [number])])


MOTIFS = [
    *(transpose, transpose, reshape, reshape, reshape_like_another, flatten, unsqueeze, squeeze, expand),
    *(slices, split_and_join, concat, pad, gather, sequence, size_as_number),
]
