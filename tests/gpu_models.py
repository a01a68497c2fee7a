"""Small models with the patterns that the GPU targets fuse."""

import numpy as np
import onnx
from support import make_model, noise


def scaled(*shape, seed=0):
    return noise(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:]) if len(shape) == 4 else shape[0]))


def resnet_block(channels=8, groups=2, gain=1.0):
    text = f"""(float[N,4,H,W] x, float[N,{channels},1,1] time) => (float[N,4,?,?] y)
        <float[4] twice = {{1, 1, 2, 2}}> {{
        a = Conv<pads=[1,1,1,1]>(x, first)
        b = Add(a, time)
        c = GroupNormalization<num_groups={groups}>(b, gamma, beta)  s = Sigmoid(c)  d = Mul(c, s)
        e = Conv<pads=[1,1,1,1]>(d, second, beta)
        f = Add(e, a)
        g = GroupNormalization<num_groups={groups}>(f, gamma, beta)
        h = Conv(g, third)  i = Add(h, f)
        j = Resize(i, , twice)
        k = GroupNormalization<num_groups={groups}>(j, gamma, beta)
        y = Conv(k, last) }}"""
    return make_model(
        text,
        opset=21,
        first=scaled(channels, 4, 3, 3),
        second=np.float32(gain) * scaled(channels, channels, 3, 3),
        third=scaled(channels, channels, 1, 1),
        last=scaled(4, channels, 1, 1),
        gamma=1 + noise(channels) / 4,
        beta=noise(channels, seed=1),
    )


def dense_block(mean=0.0):
    """A pool and a convolution, joined and normalised before the next one."""
    text = """(float[N,3,8,8] x) => (float[N,8,4,4] y) {
        a = Conv<pads=[1,1,1,1]>(x, first)  b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = Conv<pads=[1,1,1,1]>(b, second)  d = Concat<axis=1>(b, c)
        e = BatchNormalization(d, gain, shift, mean, variance)  f = Relu(e)  y = Conv(f, third) }"""
    statistics = {"gain": 1 + noise(16) / 4, "shift": noise(16, seed=1), "mean": mean + noise(16, seed=2)}
    filters = {"first": scaled(8, 3, 3, 3), "second": scaled(8, 8, 3, 3), "third": scaled(8, 16, 1, 1)}
    return make_model(text, variance=1 + noise(16, seed=3) ** 2, **statistics, **filters)


def padded_attention(fill, heads=4, kv_heads=4, size=16):
    """Causal attention beside padding. With a fill of -inf, a row that sees no key gives zeros, as in PyTorch."""
    width = heads * size
    weights = "bad = IsNaN(p)  w = Where(bad, zero, p)" if np.isinf(fill) else "w = Identity(p)"
    shared = ""
    for name in "kv":
        shared += f"{name} = MatMul(x, w{name})  {name}4 = Reshape({name}, by_head)  "
        if kv_heads == heads:
            shared += f"{name}h = Transpose<perm=[0,2,1,3]>({name}4)  "
        else:
            shared += f"""{name}t = Transpose<perm=[0,2,1,3]>({name}4)  {name}5 = Unsqueeze({name}t, third)
                {name}x = Expand({name}5, repeat)  {name}h = Reshape({name}x, all_heads)  """
    text = f"""(float[B,T,{width}] x, bool[B,1,T,T] visible) => (float[B,T,{width}] y)
        <int64[4] by_head = {{0, 0, {kv_heads}, {size}}}, int64[4] by_query_head = {{0, 0, {heads}, {size}}},
         int64[5] repeat = {{1, 1, {heads // kv_heads}, 1, 1}}, int64[4] all_heads = {{0, {heads}, -1, {size}}},
         int64[1] third = {{2}}, int64[3] merged = {{0, 0, {width}}}, float zero = {{0}}, float scale = {{0.25}}> {{
        q = MatMul(x, wq)  q4 = Reshape(q, by_query_head)  qh = Transpose<perm=[0,2,1,3]>(q4)  {shared}
        keys = Transpose<perm=[0,1,3,2]>(kh)  raw = MatMul(qh, keys)  s = Mul(raw, scale)
        bias = Where(visible, zero, fill)  m = Add(s, bias)  p = Softmax(m)  {weights}
        o = MatMul(w, vh)  ot = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(ot, merged) }}"""
    columns = {"wq": width, "wk": kv_heads * size, "wv": kv_heads * size}
    projections = {name: scaled(width, count, seed=seed) for seed, (name, count) in enumerate(columns.items())}
    return make_model(text, fill=np.array(fill, np.float32), **projections)


def padded_feed(tokens, padding, width=64, batch=2):
    """For padded_attention. The first row starts with this much padding."""
    visible = np.tile(np.tri(tokens, dtype=bool), (batch, 1, 1, 1))
    visible[0, :, :, :padding] = False
    return {"x": noise(batch, tokens, width), "visible": visible}


def attention(name, query, context, mask=""):
    split = "".join(
        f"{name}{part} = MatMul({source}, {name}w{part})  {name}{part}4 = Reshape({name}{part}, by_head)"
        f"  {name}{part}t = Transpose<perm={perm}>({name}{part}4)  "
        for part, source, perm in (
            ("q", query, [0, 2, 1, 3]),
            ("k", context, [0, 2, 3, 1]),
            ("v", context, [0, 2, 1, 3]),
        )
    )
    masked = f"Add({name}scaled, {mask})" if mask else f"Identity({name}scaled)"
    return f"""{split} {name}s = MatMul({name}qt, {name}kt)  {name}scaled = Mul({name}s, quarter)  {name}m = {masked}
        {name}p = Softmax({name}m)  {name}o = MatMul({name}p, {name}vt)  {name}ot = Transpose<perm=[0,2,1,3]>({name}o)
        {name} = Reshape({name}ot, merged)"""


def transformer_block(hidden=2560, mask=""):
    text = f"""(float[N,S,32] x, float[N,L,32] context, float[N,1,1,L] mask) => (float[N,S,32] y)
        <int64[4] by_head = {{0, 0, 2, 16}}, int64[3] merged = {{0, 0, 32}}, float quarter = {{0.25}}> {{
        {attention("own", "x", "x")}
        a = MatMul(own, out)  b = Add(a, bias)  c = Add(b, x)  d = LayerNormalization(c, gain, bias)
        {attention("other", "d", "context", mask)}
        e = MatMul(other, up)  f = Add(e, wide_bias)  value, gate = Split<axis=-1, num_outputs=2>(f)
        g = Gelu(gate)  h = Mul(value, g)  i = MatMul(h, down)  j = Add(i, bias)  y = Add(j, c) }}"""
    names = [f"{name}w{part}" for name in ("own", "other") for part in "qkv"] + ["out"]
    squares = {name: scaled(32, 32, seed=seed) for seed, name in enumerate(names)}
    vectors = {"bias": noise(32), "gain": 1 + noise(32, seed=1) / 4, "wide_bias": noise(hidden)}
    return make_model(text, opset=20, up=scaled(32, hidden), down=scaled(hidden // 2, 32), **squares, **vectors)


def exported_decoder(heads=4, kv_heads=2, size=16, cached=True):
    """One layer as Optimum exports it: rotary positions, a cache that is concatenated, and a mask for the padding."""
    width = heads * size
    caches = "".join(f', float[B,{kv_heads},P,{size}] "past_key_values.0.{kind}"' for kind in ("key", "value"))
    presents = "".join(f', float[B,{kv_heads},L,{size}] "present.0.{kind}"' for kind in ("key", "value"))
    rotations = "".join(
        f"""{name}a, {name}b = Split<axis=3, num_outputs=2>({name})  {name}n = Neg({name}b)
        {name}t = Concat<axis=3>({name}n, {name}a)  {name}c = Mul({name}, cos)  {name}s = Mul({name}t, sin)
        {name}r = Add({name}c, {name}s)  """
        for name in "qk"
    )
    history = """keys = Concat<axis=2>("past_key_values.0.key", kr)
        values = Concat<axis=2>("past_key_values.0.value", v)
        "present.0.key" = Identity(keys)  "present.0.value" = Identity(values)
        held = Shape("past_key_values.0.key")  past = Gather(held, two)"""
    if not cached:
        history = "keys = Identity(kr)  values = Identity(v)  past = Identity(zero)"
    shared = "".join(
        f"""{name}5 = Unsqueeze({name}, third)  {name}x = Expand({name}5, repeat)
        {name}4 = Reshape({name}x, merged_heads)  """
        for name in ("keys", "values")
    )
    text = f"""(int64[B,S] input_ids, int64[B,{"L" if cached else "S"}] attention_mask, int64[B,S] position_ids
            {caches if cached else ""}) => (float[B,S,96] logits {presents if cached else ""})
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] second = {{1}}, int64[1] third = {{2}},
         int64[2] middle = {{1, 2}}, int64[2] around = {{1, 3}}, int64[4] by_head = {{0, 0, {heads}, {size}}},
         int64[4] by_kv_head = {{0, 0, {kv_heads}, {size}}}, int64[5] repeat = {{1, 1, {heads // kv_heads}, 1, 1}},
         int64[4] merged_heads = {{0, {heads}, -1, {size}}}, int64[3] merged = {{0, 0, {width}}},
         float nothing = {{0}}, float hidden = {{-3.4e38}}, float scale = {{{size**-0.5}}}> {{
        x = Gather(table, input_ids)
        at = Cast<to=1>(position_ids)  at4 = Unsqueeze(at, around)  half = Mul(at4, rates)
        angles = Concat<axis=3>(half, half)  cos = Cos(angles)  sin = Sin(angles)
        n = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1>(x, gain)
        q0 = MatMul(n, wq)  q1 = Reshape(q0, by_head)  q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul(n, wk)  k1 = Reshape(k0, by_kv_head)  k = Transpose<perm=[0,2,1,3]>(k1)
        v0 = MatMul(n, wv)  v1 = Reshape(v0, by_kv_head)  v = Transpose<perm=[0,2,1,3]>(v1)
        {rotations} {history} {shared}
        sizes = Shape(input_ids)  count = Gather(sizes, one)  total = Add(past, count)
        rows = Range(past, total, one)  rows2 = Unsqueeze(rows, second)  columns = Range(zero, total, one)
        causal = LessOrEqual(columns, rows2)  real = Cast<to=9>(attention_mask)  real4 = Unsqueeze(real, middle)
        visible = And(causal, real4)  bias = Where(visible, nothing, hidden)
        kt4 = Transpose<perm=[0,1,3,2]>(keys4)  raw = MatMul(qr, kt4)  scores = Mul(raw, scale)
        masked = Add(scores, bias)  weights = Softmax(masked)  o = MatMul(weights, values4)
        ot = Transpose<perm=[0,2,1,3]>(o)  a = Reshape(ot, merged)
        [out] p = MatMul(a, wo)  r = Add(x, p)  end = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1>(r, gain)
        [head] logits = MatMul(end, head) }}"""
    columns = {"wq": width, "wk": kv_heads * size, "wv": kv_heads * size, "wo": width, "head": 96}
    weights = {name: scaled(width, count, seed=seed) for seed, (name, count) in enumerate(columns.items())}
    rates = (1e-4 ** np.linspace(0, 1, size // 2)).astype(np.float32)
    return make_model(text, table=noise(96, width), gain=1 + noise(width) / 8, rates=rates, **weights)


def decoder_feed(batch, tokens, past, padding=0, dtype=np.float32):
    """For exported_decoder's default sizes. The first row starts with this much padding."""
    mask = np.ones((batch, past + tokens), np.int64)
    mask[0, :padding] = 0
    feed = {
        "input_ids": np.random.default_rng(0).integers(0, 96, (batch, tokens)),
        "attention_mask": mask,
        "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, past:],
    }
    caches = {kind: noise(batch, 2, past, 16, seed=seed) for seed, kind in enumerate(("key", "value"))}
    return feed | {f"past_key_values.0.{kind}": cache.astype(dtype) for kind, cache in caches.items()}


def dequantised_layer(dtype, block=0, zero_points=True, k=96, n=40, transposed=False, by_column=True):
    """A linear layer whose weights are integers behind a DequantizeLinear. `dtype` is an ONNX element type."""
    bits = 4 if dtype in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4) else 8
    least = -(2 ** (bits - 1)) if dtype in (onnx.TensorProto.INT4, onnx.TensorProto.INT8) else 0
    random = np.random.default_rng(0)

    def oriented(shape):
        return shape[::-1] if transposed else shape

    def integers(shape):
        return random.integers(least, least + 2**bits, shape).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))

    shape = oriented((-(-k // block), n)) if block else (n,) if by_column else ()
    axis = int(transposed) if block else int(not transposed)
    product = "Gemm<transB=1>(x, w, bias)" if transposed else "MatMul(x, w)"
    text = f"""(float[M,{k}] x) => (float[M,{n}] y) {{
        w = DequantizeLinear<axis={axis}, block_size={block}>(codes, scales{", zeros" if zero_points else ""})
        y = {product} }}"""
    scales = np.asarray(random.uniform(0.5, 1.5, shape) / 2**bits, np.float32)
    constants = {"codes": integers(oriented((k, n))), "scales": scales, "bias": noise(n)}
    return make_model(text, opset=21, zeros=np.asarray(integers(shape)), **constants)


def blocked_layer_with_bias():
    text = """(float[M,64] x) => (float[M,24] y) {
        y = com.microsoft.MatMulNBits<K=64, N=24, bits=4, block_size=32, accuracy_level=4>
            (x, codes, scales, , , bias) }"""
    codes = np.random.default_rng(0).integers(0, 256, (24, 2, 16), np.uint8)
    return make_model(text, imports=', "com.microsoft": 1', codes=codes, scales=noise(24, 2) / 32, bias=noise(24))


def with_branch_as_input(source, result):
    """Saves a copy in which the input `branch` decides every If, and the output `decision` is what would have."""
    model = onnx.load(source)
    choices = [node for node in model.graph.node if node.op_type == "If"]
    (condition,) = {node.input[0] for node in choices}
    for node in choices:
        node.input[0] = "chosen"
    # Through a node of the GPU's, as the condition comes, since the If would otherwise move to the CPU.
    model.graph.node.insert(0, onnx.helper.make_node("Squeeze", ["branch"], ["chosen"]))
    model.graph.node.append(onnx.helper.make_node("Identity", [condition], ["decision"]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("branch", onnx.TensorProto.BOOL, [1]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("decision", onnx.TensorProto.BOOL, []))
    onnx.save(model, result)
    return result
