"""Constants with several readers, and generated names that may collide."""

from blocks import batch_norm, batch_norm_weights
from case import Case, f16, f32, i64, model, rand, trap


@trap
def batch_norms_on_one_weight() -> Case:
    """Two convolutions share a weight, a bias and their normalisation."""
    graph = f"""(float[1,1,6,6] a, float[1,1,6,6] b) => (y) {{
        ca = Conv<pads=[1,1,1,1]>(a, w, bias)
        cb = Conv<pads=[1,1,1,1]>(b, w, bias)
        na = {batch_norm("ca")}
        nb = {batch_norm("cb")}
        y = Add(na, nb)
    }}"""
    return Case(model(graph, w=rand(16, 1, 3, 3), bias=rand(16), **batch_norm_weights(16)))


@trap
def weight_with_three_fates() -> Case:
    """One weight meets two different normalisations and a reader with none."""
    graph = f"""(float[1,2,6,6] a, float[1,2,6,6] b, float[1,2,6,6] c) => (p, q, r) {{
        ca = Conv(a, w, bias)
        cb = Conv(b, w, bias)
        p = {batch_norm("ca", "first")}
        q = {batch_norm("cb", "second")}
        r = Conv(c, w, bias)
    }}"""
    built = model(
        graph,
        w=rand(4, 2, 3, 3),
        bias=rand(4),
        **batch_norm_weights(4, "first"),
        **batch_norm_weights(4, "second"),
    )
    return Case(built)


@trap
def two_new_biases() -> Case:
    """Two convolutions on one input each gain a bias of a different length."""
    graph = f"""(float[1,4,8,8] x) => (p, q) {{
        a = Conv(x, wa)
        b = Conv(x, wb)
        p = {batch_norm("a", "first")}
        q = {batch_norm("b", "second")}
    }}"""
    built = model(
        graph,
        wa=rand(4, 4, 1, 1),
        wb=rand(16, 4, 1, 1),
        **batch_norm_weights(4, "first"),
        **batch_norm_weights(16, "second"),
    )
    return Case(built)


@trap
def shape_with_minus_one() -> Case:
    """One shape constant resolves its -1 differently for each reader."""
    graph = """(float[2,6] a, float[4,6] b) => (p, q) {
        fa = Reshape(a, flat)
        fb = Reshape(b, flat)
        p = Reshape(fa, rows)
        q = Reshape(fb, rows)
    }"""
    return Case(model(graph, flat=i64([-1]), rows=i64([-1, 3])))


@trap
def slice_with_three_slicers() -> Case:
    """Three slices of a slice share their bounds, and one repeats the first axis."""
    graph = """(float[4,8] x) => (p, q, r) {
        top = Slice(x, zero, two, zero, one)
        p = Slice(top, zero, four, one, one)
        q = Slice(top, four, eight, one, one)
        r = Slice(top, one, two, zero, one)
    }"""
    return Case(model(graph, zero=i64([0]), one=i64([1]), two=i64([2]), four=i64([4]), eight=i64([8])))


@trap
def axes_across_a_transpose() -> Case:
    """Moving a Transpose past one Slice must leave the other Slice's axes alone."""
    graph = """(float[1,3,4,5] x) => (p, q) {
        t = Transpose<perm=[0,2,3,1]>(x)
        s = Slice(t, starts, ends, axes)
        p = Transpose<perm=[0,3,1,2]>(s)
        q = Slice(x, starts, ends, axes)
    }"""
    return Case(model(graph, starts=i64([0]), ends=i64([2]), axes=i64([1])))


@trap
def scalars_in_typed_fields() -> Case:
    """Scalars stored without raw bytes are still different constants."""
    graph = """(float[3] a, float[3] b) => (y) <float two = {2}, float four = {4}> {
        p = Div(a, two)
        q = Mul(b, four)
        y = Add(p, q)
    }"""
    return Case(model(graph))


@trap
def equal_values_of_other_types() -> Case:
    """Equal numbers in float32 and float16 are different constants."""
    graph = """(float[3] a, float16[3] b) => (p, q) {
        p = Mul(a, single)
        q = Mul(b, half)
    }"""
    return Case(model(graph, single=f32(3), half=f16(3)))


@trap
def signed_zeros() -> Case:
    """The constants 0 and -0 compare equal but divide differently."""
    graph = """(float[4] x) => (p, q) <float[1] plus = {0.0}, float[1] minus = {-0.0}> {
        p = Div(x, plus)
        q = Div(x, minus)
    }"""
    return Case(model(graph))


@trap
def twins_with_other_attributes() -> Case:
    """Nodes that differ only in an attribute are not duplicates."""
    graph = """(float[3,3] x) => (y) {
        a = LeakyRelu<alpha=0.1>(x)
        b = LeakyRelu<alpha=0.2>(x)
        y = Sub(a, b)
    }"""
    return Case(model(graph))
