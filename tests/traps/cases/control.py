"""Subgraphs that read outer values or hold constants of their own."""

import numpy as np
from blocks import BOTH_BRANCHES
from case import Case, f32, i64, model, trap


@trap
def branch_captures_an_identity() -> Case:
    """An Identity whose only reader is inside a branch is not dead."""
    graph = """(bool c, float[2] x) => (float[2] y) {
        t = Identity(one)
        y = If(c) <
            then_branch = yes () => (float[2] a) { a = Identity(t) },
            else_branch = no () => (float[2] b) { b = Neg(x) }>
    }"""
    return Case(model(graph, one=f32([1, 1])), given=BOTH_BRANCHES)


@trap
def branch_captures_a_cast() -> Case:
    """Removing a no-op Cast must rename its uses inside branches."""
    graph = """(bool c, float[2] x) => (float[2] y) {
        r = Relu(x)
        t = Cast<to=1>(r)
        y = If(c) <
            then_branch = yes () => (float[2] a) { a = Neg(t) },
            else_branch = no () => (float[2] b) { b = Add(t, x) }>
    }"""
    return Case(model(graph), given=BOTH_BRANCHES)


@trap
def nested_branch_captures_a_duplicate() -> Case:
    """A duplicate node is read only from two levels down."""
    graph = """(bool c, float[4] x) => (float[4] y) {
        first = Abs(x)
        second = Abs(x)
        y = If(c) <
            then_branch = yes () => (float[4] a) {
                a = If(c) <
                    then_branch = inner_yes () => (float[4] p) { p = Neg(second) },
                    else_branch = inner_no () => (float[4] q) { q = Neg(x) }>
            },
            else_branch = no () => (float[4] b) { b = Sqrt(first) }>
    }"""
    return Case(model(graph), given=BOTH_BRANCHES)


@trap
def loop_with_constant_operands() -> Case:
    """A Loop whose operands are constants still depends on what its body captures."""
    graph = """(float[3,4] x) => (float[3,4] y) {
        y = Loop(trips, yes) <body = step (int64 i, bool go) => (bool again, float[4] row) {
            again = Identity(go)
            row = Gather(x, i)
        }>
    }"""
    return Case(model(graph, trips=i64(3), yes=np.array(True)))


@trap
def inlined_branch_has_initializers() -> Case:
    """Inlining a decided branch must bring its initializers along."""
    graph = """(float[2,1,3] x) => (float[2,3] y) {
        shape = Shape(x)
        size = Gather(shape, one)
        c = Equal(size, one)
        y = If(c) <
            then_branch = yes () => (float[2,3] a) <int64[1] axes = {1}> { a = Squeeze(x, axes) },
            else_branch = no () => (float[2,3] b) { b = ReduceMax<axes=[1], keepdims=0>(x) }>
    }"""
    return Case(model(graph, one=i64(1)))


@trap
def branch_returns_an_initializer() -> Case:
    """A decided branch has no nodes, only an initializer that it returns."""
    graph = """(float[2] x) => (float[2] y) {
        k = If(c) <
            then_branch = yes () => (float[2] a) <float[2] a = {2, 3}> {},
            else_branch = no () => (float[2] b) { b = Neg(x) }>
        y = Add(x, k)
    }"""
    return Case(model(graph, c=np.array(True)))


@trap
def loop_condition_is_constant() -> Case:
    """A body output stays an output after it folds to a constant."""
    graph = """(float[2] x) => (float[2] y) {
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[2] sum) => (bool again, float[2] next) {
            no = Constant<value = bool {0}>()
            again = Not(no)
            next = Add(sum, x)
        }>
    }"""
    return Case(model(graph, trips=i64(3), yes=np.array(True)))


@trap
def branches_return_constants() -> Case:
    """Each branch is a single Constant."""
    graph = """(bool c) => (float[2] y) {
        y = If(c) <
            then_branch = yes () => (float[2] a) { a = Constant<value = float[2] {1, 2}>() },
            else_branch = no () => (float[2] b) { b = Constant<value = float[2] {3, 4}>() }>
    }"""
    return Case(model(graph), given=BOTH_BRANCHES)
