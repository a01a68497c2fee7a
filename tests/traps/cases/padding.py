"""A Pad may be folded into its consumer only when the consumer would pad in the same way."""

import numpy as np
from case import Case, i64, model, rand, trap


@trap
def zeros_before_max_pool() -> Case:
    """Padded zeros win over negative values; MaxPool's own padding never does."""
    graph = """(float[1,1,4,4] x) => (y) {
        p = Pad(x, pads)
        y = MaxPool<kernel_shape=[3,3], strides=[3,3]>(p)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 1, 0, 0, 1, 1])), given=[{"x": -1 - np.abs(rand(1, 1, 4, 4))}, {}])


@trap
def zeros_before_average_pool() -> Case:
    """Padded zeros count towards the average; the pool's own padding here does not."""
    graph = """(float[1,2,5,5] x) => (y) {
        p = Pad(x, pads)
        y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=0>(p)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 1, 0, 0, 1, 1])))


@trap
def crop_before_conv() -> Case:
    """Negative pads crop, which Conv cannot express."""
    graph = """(float[1,1,8,8] x) => (y) {
        p = Pad(x, pads)
        y = Conv(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, -1, -1, 0, 0, -1, -1]), w=rand(2, 1, 3, 3)))


@trap
def shift_before_conv() -> Case:
    """Pads of mixed sign shift the image and keep its size."""
    graph = """(float[1,2,6,6] x) => (y) {
        p = Pad(x, pads)
        y = Conv<pads=[1,1,1,1]>(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, -1, 0, 0, -1, 1]), w=rand(2, 2, 3, 3)))


@trap
def before_valid_conv() -> Case:
    """Explicit pads cannot sit beside auto_pad=VALID."""
    graph = """(float[1,4,12,12] x) => (y) {
        p = Pad(x, pads)
        y = Conv<auto_pad="VALID", strides=[2,2]>(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 1, 0, 0, 1, 1]), w=rand(4, 4, 3, 3)))


@trap
def before_same_upper_conv() -> Case:
    """SAME_UPPER pads again, by an amount that depends on the padded size."""
    graph = """(float[1,2,8,8] x) => (y) {
        p = Pad(x, pads)
        y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 1, 0, 0, 1, 1]), w=rand(2, 2, 3, 3)))


@trap
def two_conv_consumers() -> Case:
    """Both readers of one Pad need the padding."""
    graph = """(float[1,3,8,8] x) => (y, z) {
        p = Pad(x, pads)
        y = Conv(p, w3)
        z = Conv(p, w5)
    }"""
    return Case(model(graph, pads=i64([0, 0, 2, 2, 0, 0, 2, 2]), w3=rand(2, 3, 3, 3), w5=rand(2, 3, 5, 5)))


@trap
def reflection_before_conv() -> Case:
    """Conv pads with zeros only, not with a reflection."""
    graph = """(float[1,2,6,6] x) => (y) {
        p = Pad<mode="reflect">(x, pads)
        y = Conv(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 1, 0, 0, 1, 1]), w=rand(2, 2, 3, 3)))
