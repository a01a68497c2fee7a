"""Motifs on images: convolutions, pools, and what exporters put around them."""

import numpy as np

from .arithmetic import affine, batch_norm, gate, unary
from .draft import constant_of, each, fixed, product, require
from .layout import cut, join, pad_by, reshape_to, transpose_by


def channels_of(x):
    require(x.rank in (3, 4, 5) and constant_of(x.shape[1]) and min(product(x.shape[2:])) > 0)
    return x.shape[1][0]


def window(g, x, kernel=None, strides=None, padded=True, dilated=True):
    """Attributes of a sliding window, and the spatial sizes of its result."""
    rank = x.rank - 2
    kernel = kernel or g.pick([3] * rank, [1] * rank, [g.pick(1, 2, 3) for _ in range(rank)])
    strides = strides or g.pick([1] * rank, [g.pick(1, 2) for _ in range(rank)])
    dilation = 2 if dilated and g.chance(0.1) else 1
    if padded and dilation == 1 and g.chance(0.1):
        sizes = [each(lambda n, s=stride: -(-n // s), size) for size, stride in zip(x.shape[2:], strides, strict=True)]
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}, sizes
    pads = g.pick([0] * 2 * rank, [k // 2 for k in kernel * 2], [g.random.randrange(k) for k in kernel * 2])
    pads = pads if padded else [0] * 2 * rank
    slack = [pads[i] + pads[rank + i] - dilation * (kernel[i] - 1) - 1 for i in range(rank)]
    sizes = [each(lambda n, i=i: (n + slack[i]) // strides[i] + 1, x.shape[2 + i]) for i in range(rank)]
    require(min(map(min, sizes)) > 0)
    dilations = {"dilations": [dilation] * rank} if dilated else {}
    return {"kernel_shape": kernel, "strides": strides, "pads": pads, **dilations}, sizes


def convolve(g, x, outputs, attributes, sizes, groups=1):
    kernel = attributes["kernel_shape"]
    inputs = channels_of(x) // groups
    noise = g.numbers.standard_normal([outputs, inputs, *kernel]) / np.sqrt(inputs * np.prod(kernel))
    weights = g.weight(outputs, inputs, *kernel) if g.chance(0.3) else g.number(noise)
    bias = [g.weight(outputs)] if g.chance(0.6) else []
    return g.add("Conv", [x, weights, *bias], [x.shape[0], fixed(outputs), *sizes], group=groups, **attributes)


def maybe_pad(g, x):
    if g.chance(0.6):
        return x
    pads = [g.pick(0, 1, 1, 2 if g.chance(0.8) else -1) if i % x.rank > 1 else 0 for i in range(2 * x.rank)]
    return pad_by(g, x, pads, g.pick(None, None, 0, -1), "constant" if g.chance(0.9) or min(pads) < 0 else "edge")


def convolution(g, x):
    channels_of(x)
    x = maybe_pad(g, g.pick(affine, batch_norm)(g, x) if g.chance(0.4) else x)
    groups = g.pick(1, 1, *(n for n in (2, channels_of(x)) if channels_of(x) % n == 0))
    y = convolve(g, x, groups * g.pick(1, 2, 4, 16 if groups == 1 else 1), *window(g, x), groups)
    return g.pick(affine, batch_norm, unary, gate)(g, y)


def residual(g, x):
    channels = channels_of(x)
    same = {"kernel_shape": [3] * (x.rank - 2), "pads": [1] * 2 * (x.rank - 2)}
    return g.add("Relu", [g.either_order("Add", convolve(g, x, channels, same, x.shape[2:]), x)])


def branches(g, x):
    """A sum of filters of one image. Some have the wrong groups, or are off centre."""
    channels = channels_of(x)
    groups = g.pick(1, channels)

    def branch():
        if g.chance(0.3):
            return g.pick(affine, batch_norm)(g, x) if g.chance(0.7) else x
        kernel = [g.pick(1, 3, 3, 5) for _ in x.shape[2:]]
        dilation = g.pick(1, 1, 2)
        reach = [(taps - 1) * dilation for taps in kernel]
        before = [length // 2 if g.chance(0.9) else length for length in reach]
        after = [length - pad for length, pad in zip(reach, before, strict=True)]
        same = {"kernel_shape": kernel, "pads": before + after, "dilations": [dilation] * len(kernel)}
        y = convolve(g, x, channels, same, x.shape[2:], groups if g.chance(0.9) else 1)
        return batch_norm(g, y) if g.chance(0.5) else y

    total = branch()
    for _ in range(g.pick(1, 2, 3)):
        total = g.either_order(g.pick("Add", "Add", "Sub"), total, branch())
    return total


def deconvolution(g, x):
    x = affine(g, x) if g.chance(0.3) else x
    channels, rank = channels_of(x), x.rank - 2
    groups, stride, outputs = g.pick(1, 2 - channels % 2, channels), g.pick(1, 2), g.pick(1, 2, min(channels, 5))
    taps, pad = g.pick((2, 0), (3, 1), (4, 1))
    bias = [g.weight(outputs * groups)] if g.chance(0.5) else []
    operands = [x, g.weight(channels, outputs, *[taps] * rank), *bias]
    sizes = [each(lambda n: (n - 1) * stride + taps - 2 * pad, size) for size in x.shape[2:]]
    shape = [x.shape[0], fixed(outputs * groups), *sizes]
    y = g.add("ConvTranspose", operands, shape, group=groups, strides=[stride] * rank, pads=[pad] * 2 * rank)
    return g.pick(affine, batch_norm)(g, y)


def pool(g, x):
    channels_of(x)
    x = maybe_pad(g, g.add("Relu", [x]) if g.chance(0.4) else x)
    attributes, sizes = window(g, x, dilated=False)
    require("pads" in attributes)
    op, extra = g.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": g.pick(0, 1)}))
    return g.add(op, [x], [*x.shape[:2], *sizes], **attributes, **extra)


def upsample(g, x):
    channels_of(x)
    factor = g.pick(1, 2, 2)
    scales = g.constant(np.array([1, 1] + [factor] * (x.rank - 2), np.float32))
    shape = [*x.shape[:2], *(each(lambda n: n * factor, size) for size in x.shape[2:])]
    region = None if g.opset >= 13 else g.constant(np.zeros(0, np.float32))
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return convolution(g, g.add("Resize", [x, region, scales], shape, **modes))


def groups(g, x):
    require(channels_of(x) % 2 == 0)
    pieces = cut(g, x, 1, [channels_of(x) // 2] * 2)
    shared = window(g, x)
    results = [convolve(g, piece, 2, *shared) for piece in pieces]
    return join(g, results if g.chance(0.8) else results[::-1], 1)


def parts(g, x):
    """A wide layer whose channels are read in two parts."""
    channels_of(x)
    width = g.pick(32, 40)
    y = convolve(g, x, 2 * width, *window(g, x))
    if g.chance(0.5):
        y = g.pick(affine, unary, gate)(g, y)
        channels_of(y)
        y = convolve(g, y, channels_of(y), *window(g, y), channels_of(y))
    require(channels_of(y) == 2 * width)
    first, second = cut(g, y, 1, [width] * 2)
    y = g.either_order(g.pick("Mul", "Add"), g.pick(affine, unary, gate)(g, first), second)
    channels_of(y)
    return convolve(g, y, 3, *window(g, y))


def sampled(g, x):
    channels_of(x)
    y = g.pick(affine, unary, residual)(g, convolve(g, x, 3, *window(g, x)))
    channels_of(y)
    sampling = window(g, y, [1] * (y.rank - 2), [2] * (y.rank - 2), padded=False)
    return join(g, [convolve(g, y, 2, *sampling) for _ in range(g.pick(1, 2))], 1)


def group_norm(g, x):
    channels = channels_of(x)
    count = g.pick(*(n for n in (1, 2, channels) if channels % n == 0))
    rest = each(lambda n: n // count, product(x.shape[1:]))
    require(min(rest) > 1)
    grouped = g.add("Reshape", [x, g.ints([0, count, -1])], [x.shape[0], fixed(count), rest])
    normed = g.add("InstanceNormalization", [grouped, g.weight(count), g.weight(count)], grouped.shape, epsilon=0.1)
    return affine(g, g.add("Reshape", [normed, g.hidden("Shape", [x])], x.shape))


def shuffle(g, x, blocks, perm, shape):
    """Reshape, Transpose and Reshape. Now and then two axes of one size are mixed up."""
    twos = [position for position, axis in enumerate(perm) if blocks[axis] == fixed(2)]
    if g.chance(0.15):
        perm[twos[0]], perm[twos[-1]] = perm[twos[-1]], perm[twos[0]]
    return reshape_to(g, transpose_by(g, reshape_to(g, x, blocks), perm), shape)


def halved(size):
    require(all(n % 2 == 0 for n in size))
    return each(lambda n: n // 2, size)


def pixel_shuffle(g, x):
    require(x.rank == 4)
    n, c, h, w = x.shape
    two = fixed(2)
    if g.chance(0.5):
        blocks = [n, c, halved(h), two, halved(w), two]
        return shuffle(g, x, blocks, [0, 3, 5, 1, 2, 4], [n, product([c, two, two]), halved(h), halved(w)])
    quarter = halved(halved(c))
    blocks, perm = g.pick(
        ([n, quarter, two, two, h, w], [0, 1, 4, 2, 5, 3]), ([n, two, two, quarter, h, w], [0, 3, 4, 1, 5, 2])
    )
    return shuffle(g, x, blocks, perm, [n, quarter, product([h, two]), product([w, two])])


def space_to_batch(g, x):
    require(x.rank == 4)
    n, c, h, w = x.shape
    two = fixed(2)
    small = shuffle(
        g,
        x,
        [n, c, halved(h), two, halved(w), two],
        [3, 5, 0, 1, 2, 4],
        [product([n, two, two]), c, halved(h), halved(w)],
    )
    channels_of(small)
    y = convolve(g, small, 3, *window(g, small, strides=g.pick([1, 1], [1, 1], [1, 2])))
    _, m, rows, columns = y.shape
    return shuffle(
        g, y, [two, two, n, m, rows, columns], [2, 3, 4, 0, 5, 1], [n, m, product([rows, two]), product([columns, two])]
    )


MOTIFS = [
    *(convolution, convolution, convolution, residual, branches, deconvolution),
    *(pool, upsample, groups, parts, sampled, group_norm),
    *(pixel_shuffle, space_to_batch),
]
