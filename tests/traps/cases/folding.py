"""Constant expressions that must not be evaluated."""

import numpy as np
from case import Case, f32, i64, model, rand, trap
from checks import does_not_grow, keeps


@trap
def large_fill() -> Case:
    """A megabyte of ones is smaller as the node that makes it."""
    graph = """(float[512,512] x) => (y) {
        ones = ConstantOfShape<value = float[1] {1}>(shape)
        y = Add(x, ones)
    }"""
    return Case(model(graph, shape=i64([512, 512])), given=[{}], checks=[does_not_grow])


@trap
def enormous_fill() -> Case:
    """A 4 GiB constant must be sized up before it is evaluated; the branch that makes it is never run."""
    graph = """(bool c, float[1,1] x) => (float[1,1] y) {
        y = If(c) <
            then_branch = yes () => (float[1,1] a) {
                ones = ConstantOfShape<value = float[1] {1}>(shape)
                wide = Add(x, ones)
                a = ReduceMax(wide)
            },
            else_branch = no () => (float[1,1] b) { b = Neg(x) }>
    }"""
    return Case(model(graph, shape=i64([32768, 32768])), given=[{"c": np.array(False)}], checks=[does_not_grow])


@trap
def fill_as_large_as_the_cap() -> Case:
    """Evaluating a 1 GiB constant succeeds but breaks the memory cap; the model is loaded, not run."""
    graph = """(float[1,1] x) => (y) {
        ones = ConstantOfShape<value = float[1] {1}>(shape)
        y = Concat<axis=1>(ones, x)
    }"""
    return Case(model(graph, shape=i64([1, 2**28])), given=[], checks=[does_not_grow])


@trap
def large_tile() -> Case:
    """Tiling a small constant would multiply the file's size."""
    graph = """(float[256,256] x) => (y) {
        tiled = Tile(patch, repeats)
        y = Mul(x, tiled)
    }"""
    return Case(model(graph, patch=rand(8, 8), repeats=i64([32, 32])), given=[{}], checks=[does_not_grow])


@trap
def tied_embedding() -> Case:
    """Folding the Transpose of a weight that Gather also reads would store it twice."""
    graph = """(int64[3] ids) => (y) {
        rows = Gather(table, ids)
        t = Transpose<perm=[1,0]>(table)
        y = MatMul(rows, t)
    }"""
    return Case(model(graph, table=rand(200, 32)), checks=[does_not_grow])


@trap
def transposed_weight() -> Case:
    """Once its Transpose is folded, the original weight must go."""
    graph = """(float[2,3,64] x) => (y) {
        t = Transpose<perm=[1,0]>(w)
        y = MatMul(x, t)
    }"""
    return Case(model(graph, w=rand(100, 64)), checks=[does_not_grow])


@trap
def dequantised_weight() -> Case:
    """A uint8 weight stays behind its DequantizeLinear."""
    graph = """(float[1,16,5,5] x) => (y) {
        w = DequantizeLinear(stored, scale, zero)
        y = Conv(x, w)
    }"""
    built = model(
        graph,
        stored=(np.abs(rand(32, 16, 3, 3)) * 40).astype(np.uint8),
        scale=f32(0.02),
        zero=np.array(32, np.uint8),
    )
    return Case(built, checks=[keeps("DequantizeLinear"), does_not_grow])


@trap
def fake_quantised_weight() -> Case:
    """A float weight passed through Q and DQ stays marked as quantised."""
    graph = """(float[1,4,5,5] x) => (y) {
        q = QuantizeLinear(stored, scale, zero)
        w = DequantizeLinear(q, scale, zero)
        y = Conv(x, w)
    }"""
    built = model(graph, stored=rand(8, 4, 3, 3), scale=f32(0.05), zero=np.array(0, np.int8))
    return Case(built, checks=[keeps("DequantizeLinear")])


@trap
def random_without_operands() -> Case:
    """RandomUniform has no operands and is not a constant."""
    graph = """(float[4096] x) => (y) {
        r = RandomUniform<shape=[4096]>()
        y = Add(x, r)
    }"""
    return Case(model(graph), random=True)


@trap
def random_twins() -> Case:
    """Two draws with the same operand are not duplicates."""
    graph = """(float[4096] x) => (y) {
        a = RandomNormalLike(x)
        b = RandomNormalLike(x)
        y = Sub(a, b)
    }"""
    return Case(model(graph), random=True)


@trap
def bernoulli_of_a_constant() -> Case:
    """Bernoulli draws afresh even from constant probabilities."""
    graph = """(float[4096] x) => (y) {
        b = Bernoulli(chance)
        y = Add(x, b)
    }"""
    return Case(model(graph, chance=f32([0.5] * 4096)), random=True)


@trap
def dropout_in_training() -> Case:
    """Dropout with training_mode set is not a no-op."""
    graph = """(float[4096] x) => (y) {
        d = Dropout(x, ratio, training)
        y = Neg(d)
    }"""
    return Case(model(graph, ratio=f32(0.5), training=np.array(True)), random=True)


@trap
def dropout_of_a_constant() -> Case:
    """Dropout in training draws afresh even when all its operands are constants."""
    graph = """(float[4096] x) => (y) {
        d = Dropout(k, ratio, training)
        y = Add(x, d)
    }"""
    return Case(model(graph, k=rand(4096), ratio=f32(0.5), training=np.array(True)), random=True)
