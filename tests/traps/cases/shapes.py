"""Shape operators that look like no-ops, or look mergeable, and are not."""

import numpy as np
from blocks import INT64_MAX, INT64_MIN
from case import Case, f32, i64, model, trap


@trap
def reshape_allowing_zero() -> Case:
    """With allowzero a 0 is a size, also after two reshapes merge."""
    graph = """(float[0,6,2] x) => (y) {
        a = Reshape(x, first)
        y = Reshape<allowzero=1>(a, second)
    }"""
    return Case(model(graph, opset=18, first=i64([3, 2, -1]), second=i64([0, 0, 3])))


@trap
def zero_copies_the_middle_shape() -> Case:
    """A 0 in the second Reshape refers to the first one's result."""
    graph = """(float[2,3,4] x) => (y) {
        a = Reshape(x, first)
        y = Reshape(a, second)
    }"""
    return Case(model(graph, first=i64([4, 3, 2]), second=i64([0, 6, -1])))


@trap
def reversing_slice() -> Case:
    """A Slice that keeps the shape may still reverse the rows."""
    graph = """(float[4,3] x) => (y) {
        s = Slice(x, back, ends, axes, back)
        y = Neg(s)
    }"""
    return Case(model(graph, back=i64([-1]), ends=i64([INT64_MIN]), axes=i64([0])))


@trap
def strided_full_slice() -> Case:
    """A Slice from 0 to the end may still skip every other row."""
    graph = """(float[N,3] x) => (y) {
        s = Slice(x, zero, ends, zero, steps)
        y = Neg(s)
    }"""
    return Case(model(graph, zero=i64([0]), ends=i64([INT64_MAX]), steps=i64([2])), dims=[{"N": 1}, {"N": 5}])


@trap
def uneven_sequence_split() -> Case:
    """A scalar chunk size leaves a short last piece, not equal pieces."""
    graph = """(float[1,84,8] x) => (float[1,50,8] p, float[1,34,8] q) {
        pieces = SplitToSequence<axis=-2>(x, size)
        p = SequenceAt(pieces, zero)
        q = SequenceAt(pieces, one)
    }"""
    return Case(model(graph, opset=18, size=i64(50), zero=i64(0), one=i64(1)))


@trap
def shape_window() -> Case:
    """Shape honours start and end when it is folded."""
    graph = """(float[2,3,4,5] x) => (y) {
        y = Shape<start=1, end=-1>(x)
    }"""
    return Case(model(graph))


@trap
def reshape_after_reduction() -> Case:
    """A Reshape that restores a reduced axis decides how the Add broadcasts."""
    graph = """(float[1,16,8] x, float[16,2] b) => (y) {
        m = ReduceMean<axes=[2], keepdims=0>(x)
        r = Reshape(m, column)
        y = Add(r, b)
    }"""
    return Case(model(graph, column=i64([16, 1])))


@trap
def transpose_after_reduction() -> Case:
    """A Transpose after a rank-dropping reduction counts the remaining axes."""
    graph = """(int64[1,1,2,2] x) => (y) {
        m = ReduceMax<axes=[2], keepdims=0>(x)
        y = Transpose<perm=[0,2,1]>(m)
    }"""
    return Case(model(graph))


@trap
def composed_permutations() -> Case:
    """Two permutations that do not commute."""
    graph = """(float[2,3,5] x) => (y) {
        t = Transpose<perm=[0,2,1]>(x)
        y = Transpose<perm=[1,0,2]>(t)
    }"""
    return Case(model(graph))


@trap
def dot_product() -> Case:
    """MatMul of two vectors has rank 0."""
    graph = """(float[4] x) => (y) {
        d = MatMul(x, x)
        y = Neg(d)
    }"""
    return Case(model(graph))


@trap
def neutral_operand_that_broadcasts() -> Case:
    """Adding zeros and multiplying by ones both widen the result here."""
    graph = """(float[1,3] x) => (p, q) {
        a = Add(x, zeros)
        p = Relu(a)
        m = Mul(x, ones)
        q = Relu(m)
    }"""
    return Case(model(graph, zeros=f32(np.zeros((2, 3))), ones=f32(np.ones((1, 1, 1)))))
