"""Attention layers and Einsums in many spellings, some of them slightly altered."""

import numpy as np

from .draft import INT64_MAX, SYMBOLS, broadcast, constant_of, fixed, product, require
from .layout import reshape_to, transpose_by

HEAD_SIZE = 4


def matmul(g, a, b):
    return g.add("MatMul", [a, b], [*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])


def scaled_or_not(g, x):
    return g.add(g.pick("Mul", "Div"), [x, g.number(g.pick(0.7, 1.3, -1.1))]) if g.chance(0.3) else x


def project_to_heads(g, x, heads):
    """[batch, heads, tokens, size]"""
    y = matmul(g, x, g.weight(constant_of(x.shape[-1]), heads * HEAD_SIZE))
    y = g.either_order("Add", y, g.weight(heads * HEAD_SIZE)) if g.chance(0.5) else y
    y = g.add("Mul", [y, g.number(0.3)])
    if g.chance(0.1):
        return transpose_by(g, reshape_to(g, y, [*y.shape[:2], fixed(HEAD_SIZE), fixed(heads)]), [0, 3, 1, 2])
    return transpose_by(g, reshape_to(g, y, [*y.shape[:2], fixed(heads), fixed(HEAD_SIZE)]), [0, 2, 1, 3])


def rotate(g, x):
    def half(start, end):
        return g.add("Slice", [x, g.ints([start]), g.ints([end]), g.ints([-1])], [*x.shape[:3], fixed(HEAD_SIZE // 2)])

    first, second = half(0, HEAD_SIZE // 2), half(HEAD_SIZE // 2, INT64_MAX)
    first, second = (second, first) if g.chance(0.1) else (first, second)
    turned = g.add("Concat", [g.add("Neg", [second]), first], x.shape, axis=-1)
    cos, sin = (g.input(g.pick(x.shape[2:], [x.shape[0], fixed(1), *x.shape[2:]], x.shape[3:])) for _ in range(2))
    return g.either_order("Add", g.either_order("Mul", x, cos), g.either_order("Mul", turned, sin))


def repeat_heads(g, x, times):
    axis = g.pick(2, 2, 2, 1)
    inputs, attributes = g.axes_operands("Unsqueeze", x, [axis])
    single = g.add("Unsqueeze", inputs, [*x.shape[:axis], fixed(1), *x.shape[axis:]], **attributes)
    repeats = [times if each == axis else 1 for each in range(5)]
    wide = g.add("Expand", [single, g.ints(repeats)], [*x.shape[:axis], fixed(times), *x.shape[axis:]])
    return reshape_to(g, wide, [x.shape[0], product([x.shape[1], fixed(times)]), *x.shape[2:]])


def masked(g, scores):
    mask = g.input([size if g.chance(0.6) else fixed(1) for size in scores.shape][g.pick(0, 0, 1) :])
    hidden = g.number(g.pick(-np.inf, np.finfo(g.dtype).min, -5))
    is_set = g.hidden("Greater", [mask, g.number(-1)], mask.shape)
    style = g.pick("add", "subtract", "where", "bias")
    if style == "where":
        return g.hidden("Where", g.pick([is_set, scores, hidden], [is_set, hidden, scores]), scores.shape)
    bias = g.hidden("Where", [is_set, g.number(0), hidden], mask.shape) if style == "bias" else mask
    return g.hidden("Sub" if style == "subtract" else "Add", [scores, bias], scores.shape)


def attention(g, x):
    width = fixed(g.pick(4, 6))
    if x.rank != 3 or not constant_of(x.shape[-1]) or constant_of(x.shape[-1]) > 8:
        x = g.input([g.pick(SYMBOLS["N"], fixed(1), fixed(2)), g.pick(SYMBOLS["T"], fixed(4)), width])
    memory = x if g.chance(0.6) else g.input([g.pick(x.shape[0], fixed(1)), g.pick(SYMBOLS["H"], fixed(4)), width])
    kv_heads, group = g.pick(1, 2, 4), g.pick(1, 1, 2)
    q = project_to_heads(g, x, kv_heads * group)
    k, v = (project_to_heads(g, memory, kv_heads) for _ in range(2))
    if g.chance(0.3):
        q, k = rotate(g, q), rotate(g, k)
    if group > 1:
        k, v = repeat_heads(g, k, group), repeat_heads(g, v, group)
    shape = q.shape
    if k.shape[0] == q.shape[0] and g.chance(0.3):
        q, k, v = (reshape_to(g, each, [product(each.shape[:2]), *each.shape[2:]]) for each in (q, k, v))

    keys = transpose_by(g, k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = scaled_or_not(g, matmul(g, scaled_or_not(g, q), scaled_or_not(g, keys)))
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = masked(g, scores)
    weights = g.hidden("Softmax", [scores], scores.shape, axis=g.pick(-1, -1, -1, -1, -2))
    if g.chance(0.5):
        weights = g.hidden("Where", [g.hidden("IsNaN", [weights]), g.number(0), weights], scores.shape)
    y = matmul(g, weights, v)
    y = transpose_by(g, reshape_to(g, y, shape) if y.rank == 3 else y, g.pick([0, 2, 1, 3], [0, 2, 1, 3], [0, 2, 3, 1]))
    return reshape_to(g, y, [*y.shape[:2], product(y.shape[2:])]) if g.chance(0.8) else y


def einsum(g, x):
    require(g.opset >= 12 and x.rank <= 4 and min(product(x.shape)) > 0 and g.dtype != np.float16)
    own = "abcd"[: x.rank]
    sizes = dict(zip(own, x.shape, strict=True)) | {"p": fixed(g.pick(1, 3, 9)), "q": SYMBOLS["T"]}
    other = "".join(g.random.sample(list(sizes), g.random.randint(1, min(len(sizes), 3))))
    letters = sorted(set(own + other))
    result = "".join(g.random.sample(letters, g.random.randint(0, min(len(letters), 4))))
    shape = [sizes[letter] for letter in other]
    operand = g.weight(*map(constant_of, shape)) if all(map(constant_of, shape)) and g.chance(0.5) else g.input(shape)
    y = g.add("Einsum", [x, operand], [sizes[letter] for letter in result], equation=f"{own},{other}->{result}")
    return einsum(g, y) if g.chance(0.4) else y


MOTIFS = [attention, einsum]
