"""Models that a correct optimiser shrinks to `max_nodes` standard operators, Constants not counted."""

from blocks import BATCHES, INT64_MAX, batch_norm, batch_norm_weights, gelu, normalise, normalise_constants
from case import Case, f32, i64, model, rand, trap
from checks import does_not_grow


@trap
def conv_batch_norm() -> Case:
    """A normalisation folds into the Conv before it."""
    graph = f"""(float[N,3,6,6] x) => (y) {{
        c = Conv(x, w)
        n = {batch_norm("c", attributes="<epsilon=0.01>")}
        y = Relu(n)
    }}"""
    return Case(model(graph, w=rand(4, 3, 3, 3), **batch_norm_weights(4)), dims=BATCHES, max_nodes=2)


@trap
def pad_conv() -> Case:
    """Zero padding joins the Conv's own."""
    graph = """(float[1,2,6,6] x) => (y) {
        p = Pad(x, pads)
        y = Conv<pads=[1,0,0,1]>(p, w)
    }"""
    return Case(model(graph, pads=i64([0, 0, 1, 2, 0, 0, 0, 1]), w=rand(3, 2, 3, 3)), max_nodes=1)


@trap
def conv_scale_shift_chain() -> Case:
    """Channel scales and shifts after a Conv fold into it."""
    graph = """(float[1,2,6,6] x) => (y) {
        c = Conv(x, w, b)
        m = Mul(c, s1)
        a = Add(m, t1)
        n = Mul(s2, a)
        y = Add(n, t2)
    }"""
    built = model(
        graph,
        w=rand(3, 2, 3, 3),
        b=rand(3),
        s1=rand(1, 3, 1, 1),
        t1=rand(3, 1, 1),
        s2=f32(0.5),
        t2=rand(1, 3, 1, 1),
    )
    return Case(built, max_nodes=1)


@trap
def inverse_transposes() -> Case:
    """A permutation and its inverse cancel."""
    graph = """(float[2,3,4,5] x) => (y) {
        a = Transpose<perm=[0,2,3,1]>(x)
        b = Transpose<perm=[0,3,1,2]>(a)
        y = Relu(b)
    }"""
    return Case(model(graph), max_nodes=1)


@trap
def transposes_around_elementwise() -> Case:
    """Inverse permutations cancel through elementwise operators."""
    graph = """(float[2,3,4,5] x) => (y) {
        a = Transpose<perm=[0,2,3,1]>(x)
        r = Relu(a)
        s = Add(r, bias)
        y = Transpose<perm=[0,3,1,2]>(s)
    }"""
    return Case(model(graph, bias=rand(3)), max_nodes=2)


@trap
def reshape_chain() -> Case:
    """Only the last of several reshapes matters."""
    graph = """(float[2,3,4] x) => (y) {
        a = Reshape(x, first)
        b = Reshape(a, second)
        y = Reshape(b, third)
    }"""
    return Case(model(graph, first=i64([6, 4]), second=i64([-1]), third=i64([4, 6])), max_nodes=1)


@trap
def batch_scaffolding() -> Case:
    """A shape assembled around a symbolic batch is a constant shape."""
    graph = """(float[N,3,4] x) => (float[N,12] y) {
        s = Shape(x)
        n = Gather(s, zero)
        u = Unsqueeze(n, axes)
        shape = Concat<axis=0>(u, rest)
        y = Reshape(x, shape)
    }"""
    return Case(model(graph, zero=i64(0), axes=i64([0]), rest=i64([-1])), dims=BATCHES, max_nodes=1)


@trap
def shape_of_an_unfolded_tile() -> Case:
    """Shape arithmetic folds even though the Tile that it measures stays."""
    graph = """(float[65536] x) => (float[256,256] y) {
        tiled = Tile(patch, repeats)
        shape = Shape(tiled)
        r = Reshape(x, shape)
        y = Mul(r, tiled)
    }"""
    return Case(model(graph, patch=rand(8, 8), repeats=i64([32, 32])), given=[{}], checks=[does_not_grow], max_nodes=3)


@trap
def common_subexpressions() -> Case:
    """Two equal chains are computed once."""
    graph = """(float[2,4] x) => (y) {
        a = Sigmoid(x)
        b = Sigmoid(x)
        p = Mul(a, k1)
        q = Mul(b, k2)
        y = Concat<axis=0>(p, q)
    }"""
    return Case(model(graph, k1=f32([1, 2, 3, 4]), k2=f32([1, 2, 3, 4])), max_nodes=3)


@trap
def constant_if() -> Case:
    """An If on a constant is its chosen branch."""
    graph = """(float[4] x) => (float[4] y) {
        c = Less(one, two)
        y = If(c) <
            then_branch = yes () => (float[4] a) { a = Relu(x) },
            else_branch = no () => (float[4] b) { b = Neg(x) }>
    }"""
    return Case(model(graph, one=i64(1), two=i64(2)), max_nodes=1)


@trap
def layer_norm() -> Case:
    """The written-out chain is LayerNormalization at opset 17."""
    graph = f"""(float[N,3,8] x) => (y) {{
        {normalise()}
        scaled = Mul(normed, gamma)
        y = Add(scaled, beta)
    }}"""
    built = model(graph, gamma=rand(8), beta=rand(8), **normalise_constants(epsilon=0.01))
    return Case(built, dims=BATCHES, max_nodes=1)


@trap
def exact_gelu() -> Case:
    """The Erf chain is Gelu at opset 20."""
    graph = f"""(float[2,8] x) => (y) {{
        {gelu()}
    }}"""
    return Case(model(graph, opset=20, ir=9), max_nodes=1)


@trap
def grouped_conv() -> Case:
    """Split, one Conv per piece and Concat make a grouped Conv."""
    graph = """(float[1,6,5,5] x) => (y) {
        a, b, c = Split<axis=1>(x)
        p = Conv(a, wa)
        q = Conv(b, wb)
        r = Conv(c, wc)
        y = Concat<axis=1>(p, q, r)
    }"""
    return Case(model(graph, wa=rand(4, 2, 3, 3), wb=rand(4, 2, 3, 3), wc=rand(4, 2, 3, 3)), max_nodes=1)


@trap
def space_to_batch_with_block_one() -> Case:
    """Moving blocks of size 1 into the batch and back does nothing."""
    graph = """(float[1,4,4,3] x) => (y) {
        p = Pad(x, pads)
        a = Reshape(p, blocks)
        t = Transpose<perm=[2,4,0,1,3,5]>(a)
        b = Reshape(t, image)
        y = Relu(b)
    }"""
    return Case(model(graph, pads=i64([0] * 8), blocks=i64([1, 4, 1, 4, 1, 3]), image=i64([1, 4, 4, 3])), max_nodes=1)


@trap
def no_op_parade() -> Case:
    """Identity, Dropout, a same-type Cast, a full Slice and a same-shape Expand all go."""
    graph = """(float[2,4] x) => (y) {
        a = Identity(x)
        b = Dropout(a)
        c = Cast<to=1>(b)
        d = Slice(c, zero, end, zero)
        e = Expand(d, shape)
        y = Relu(e)
    }"""
    return Case(model(graph, zero=i64([0]), end=i64([INT64_MAX]), shape=i64([2, 4])), max_nodes=1)


@trap
def neutral_arithmetic() -> Case:
    """Multiplying and dividing by 1 and subtracting 0 do nothing."""
    graph = """(float[2,4] x) => (y) {
        r = Tanh(x)
        a = Mul(r, one)
        b = Sub(a, zero)
        c = Div(b, one)
        y = Relu(c)
    }"""
    return Case(model(graph, one=f32(1), zero=f32(0)), max_nodes=2)


@trap
def gemm() -> Case:
    """Transpose, MatMul and Add on matrices are one Gemm."""
    graph = """(float[4,3] x) => (y) {
        t = Transpose<perm=[1,0]>(x)
        m = MatMul(t, w)
        y = Add(m, b)
    }"""
    return Case(model(graph, w=rand(4, 5), b=rand(5)), max_nodes=1)


@trap
def relu_clip() -> Case:
    """Relu before a Clip raises its lower bound."""
    graph = """(float[12] x) => (y) {
        r = Relu(x)
        y = Clip(r, low, high)
    }"""
    return Case(model(graph, low=f32(-1), high=f32(2)), max_nodes=1)


@trap
def lossless_casts() -> Case:
    """A round trip through a wider type does nothing."""
    graph = """(float[6] x) => (y) {
        d = Cast<to=11>(x)
        f = Cast<to=1>(d)
        y = Relu(f)
    }"""
    return Case(model(graph), max_nodes=1)


@trap
def stacked_slices() -> Case:
    """Slices on different axes are one Slice."""
    graph = """(float[4,8] x) => (y) {
        a = Slice(x, one, three, zero, one)
        y = Slice(a, zero, three, one, one)
    }"""
    return Case(model(graph, zero=i64([0]), one=i64([1]), three=i64([3])), max_nodes=1)


@trap
def split_then_concat() -> Case:
    """Pieces joined in their original order are the original."""
    graph = """(float[2,6] x) => (y) {
        a, b = Split<axis=1>(x, sizes)
        c = Concat<axis=1>(a, b)
        y = Relu(c)
    }"""
    return Case(model(graph, sizes=i64([2, 4])), max_nodes=1)


@trap
def constants_and_dead_code() -> Case:
    """A constant expression is evaluated and an unread chain is dropped."""
    graph = """(float[4] x) => (y) {
        unread = Exp(x)
        also_unread = Neg(unread)
        a = Abs(k)
        b = Sqrt(a)
        y = Add(x, b)
    }"""
    return Case(model(graph, k=rand(4)), max_nodes=1)


@trap
def ir3_initializers() -> Case:
    """In IR 3 every initializer is listed as an input and is still a constant."""
    graph = """(float[3] x, float[3] w) => (y) {
        n = Neg(w)
        y = Add(x, n)
    }"""
    return Case(model(graph, opset=8, ir=3, w=rand(3)), max_nodes=1)
