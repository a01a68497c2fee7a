"""Chains that resemble a normalisation, an activation or attention."""

from blocks import gelu, normalise, normalise_constants
from case import Case, f32, i64, model, rand, trap


def _attention(mask: list[int]) -> Case:
    graph = """(float[1,8,16] x, int64[1,8] mask) => (y) {
        h = LayerNormalization(x, gamma, beta)
        m1 = Unsqueeze(mask, axis1)  m2 = Unsqueeze(m1, axis2)  mf = Cast<to=1>(m2)
        hidden = Sub(one, mf)  penalty = Mul(hidden, large)
        q0 = MatMul(h, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0,2,1,3]>(q2)
        k0 = MatMul(h, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, heads)  k = Transpose<perm=[0,2,3,1]>(k2)
        v0 = MatMul(h, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
        raw = MatMul(q, k)  scaled = Div(raw, root)  masked = Add(scaled, penalty)
        weights = Softmax<axis=3>(masked)
        mixed = MatMul(weights, v)  turned = Transpose<perm=[0,2,1,3]>(mixed)  joined = Reshape(turned, flat)
        o0 = MatMul(joined, wo)  o1 = Add(o0, bo)  residual = Add(o1, h)
        y = LayerNormalization(residual, gamma, beta)
    }"""
    weights = {f"w{part}": rand(16, 16) / 4 for part in "qkvo"} | {f"b{part}": rand(16) for part in "qkvo"}
    built = model(
        graph,
        gamma=rand(16),
        beta=rand(16),
        axis1=i64([1]),
        axis2=i64([2]),
        one=f32(1),
        large=f32(-10000),
        heads=i64([0, 0, 4, 4]),
        flat=i64([0, 0, 16]),
        root=f32(2),
        **weights,
    )
    return Case(built, given=[{"mask": i64([mask])}, {"mask": i64([[1] * 8])}])


@trap
def reduction_drops_its_axis() -> Case:
    """With keepdims=0 the means broadcast along the other axis of a square input."""
    graph = f"""(float[4,4] x) => (y) {{
        {normalise("<axes=[-1], keepdims=0>")}
        scaled = Mul(normed, gamma)
        y = Add(scaled, beta)
    }}"""
    return Case(model(graph, gamma=rand(4), beta=rand(4), **normalise_constants()))


@trap
def reduction_drops_its_axis_at_opset_11() -> Case:
    """The keepdims=0 chain at an opset that has no LayerNormalization."""
    graph = f"""(float[4,4] x) => (y) {{
        {normalise("<axes=[-1], keepdims=0>")}
        y = Mul(normed, gamma)
    }}"""
    return Case(model(graph, opset=11, gamma=rand(4), **normalise_constants()))


@trap
def reduction_over_a_middle_axis() -> Case:
    """Normalising one middle axis is not a LayerNormalization."""
    graph = f"""(float[2,4,4] x) => (y) {{
        {normalise("<axes=[1]>")}
        scaled = Mul(normed, gamma)
        y = Add(scaled, beta)
    }}"""
    return Case(model(graph, gamma=rand(4), beta=rand(4), **normalise_constants()))


@trap
def fourth_power() -> Case:
    """The exponent must be 2 for the chain to be a LayerNormalization."""
    graph = f"""(float[2,8] x) => (y) {{
        {normalise()}
        scaled = Mul(normed, gamma)
        y = Add(scaled, beta)
    }}"""
    return Case(model(graph, gamma=rand(8), beta=rand(8), **normalise_constants(power=4)))


@trap
def vector_input() -> Case:
    """On a vector the normalised value has the same rank as the scale."""
    graph = f"""(float[8] x) => (y) {{
        {normalise()}
        y = Mul(normed, gamma)
    }}"""
    return Case(model(graph, gamma=rand(8), **normalise_constants()))


@trap
def scale_widens_the_result() -> Case:
    """The scale is longer than the normalised axis."""
    graph = f"""(float[1,1] x) => (y) {{
        {normalise()}
        y = Mul(normed, gamma)
    }}"""
    return Case(model(graph, gamma=rand(2), **normalise_constants()))


@trap
def residual_with_3d_scale() -> Case:
    """LayerNormalization after an Add may have a scale of rank 3."""
    graph = """(float[1,4,8] a, float[1,4,8] b) => (y) {
        s = Add(a, b)
        y = LayerNormalization(s, gamma, beta)
    }"""
    return Case(model(graph, gamma=rand(1, 1, 8), beta=rand(1, 1, 8)))


@trap
def residual_with_large_epsilon() -> Case:
    """A fused residual normalisation must keep its epsilon."""
    graph = """(float[1,4,8] a, float[1,4,8] b) => (y) {
        s = Add(a, b)
        y = LayerNormalization<epsilon=0.5>(s, gamma, beta)
    }"""
    return Case(model(graph, gamma=rand(8), beta=rand(8)))


@trap
def residual_is_an_output() -> Case:
    """The sum inside a residual normalisation is also an output."""
    graph = """(float[1,4,8] a, float[1,4,8] b) => (s, y) {
        s = Add(a, b)
        y = LayerNormalization(s, gamma, beta)
    }"""
    return Case(model(graph, gamma=rand(8), beta=rand(8)))


@trap
def attention_with_holes_in_the_mask() -> Case:
    """An attention mask need not be a run of ones followed by zeros."""
    return _attention([0, 0, 1, 0, 1, 1, 0, 1])


@trap
def almost_gelu() -> Case:
    """The Gelu chain with another divisor is another function."""
    graph = f"""(float[2,8] x) => (y) {{
        {gelu(divisor=1.5)}
    }}"""
    return Case(model(graph, opset=20, ir=9))


@trap
def softmax_before_opset_13() -> Case:
    """An old Softmax normalises over all axes from 1 on."""
    graph = """(float[2,3,4] x) => (y, z) {
        y = Softmax(x)
        k = Softmax(w)
        z = Add(x, k)
    }"""
    return Case(model(graph, opset=11, w=rand(2, 3, 4)))
