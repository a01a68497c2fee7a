"""Casts that lose information, and constants that are nearly neutral."""

import numpy as np
from case import Case, f32, i64, model, trap


@trap
def through_int32() -> Case:
    """A round trip through int32 truncates."""
    graph = """(float[8] x) => (y) {
        i = Cast<to=6>(x)
        y = Cast<to=1>(i)
    }"""
    return Case(model(graph))


@trap
def through_float32() -> Case:
    """A round trip through float32 rounds a float64."""
    graph = """(double[8] x) => (y) {
        f = Cast<to=1>(x)
        y = Cast<to=11>(f)
    }"""
    return Case(model(graph))


@trap
def through_unsigned() -> Case:
    """A negative number passed through uint32 widens to a large one."""
    graph = """(int32[3] x) => (y) {
        u = Cast<to=12>(x)
        y = Cast<to=7>(u)
    }"""
    return Case(model(graph), given=[{"x": np.array([-1, 0, 7], np.int32)}])


@trap
def through_int8() -> Case:
    """A round trip through int8 wraps."""
    graph = """(int64[3] x) => (y) {
        n = Cast<to=3>(x)
        w = Cast<to=7>(n)
        y = Neg(w)
    }"""
    return Case(model(graph), given=[{"x": i64([300, -200, 5])}])


@trap
def casts_around_concat() -> Case:
    """The Cast into a Concat is needed to match its other operand."""
    graph = """(int64[2] a, float[2] b) => (y) {
        f = Cast<to=1>(a)
        c = Concat<axis=0>(f, b)
        y = Cast<to=7>(c)
    }"""
    return Case(model(graph))


@trap
def tiny_epsilon() -> Case:
    """Adding 1e-12 is what keeps the logarithm of zero finite."""
    graph = """(float[3] x) => (y) {
        a = Add(x, epsilon)
        y = Log(a)
    }"""
    return Case(model(graph, epsilon=f32(1e-12)), given=[{"x": f32([0, 1e-12, 1])}])


@trap
def factor_close_to_one() -> Case:
    """A factor of 1.000005 is not 1."""
    graph = """(float[8] x) => (y) {
        m = Mul(x, factor)
        y = Neg(m)
    }"""
    return Case(model(graph, factor=f32(1.000005)), tolerance=5e-7)


@trap
def folded_integer_division() -> Case:
    """Integer Div rounds towards zero when it is folded."""
    graph = """(int64[3] x) => (y) {
        q = Div(numerators, three)
        y = Add(x, q)
    }"""
    return Case(model(graph, numerators=i64([-7, 7, -10]), three=i64(3)))
