"""Made the files of this folder, which stand for what users have stored. Never make them again: when a release adds an
operator or a key, add files under new names."""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

import numpy as np  # noqa: E402
from support import cleave, make_model, noise, run_model, save  # noqa: E402

GRAPH = """(float[N,4,6,6] x, float[N,4,3,5] z) => (float[N,36,32] y, float[N,4,5,5] p) <
        float[4] twice = {1, 1, 2, 2}, int64[3] tokens = {0, 32, 36}, int64[4] by_head = {0, 0, 2, 16},
        int64[3] merged = {0, 0, 32}, float quarter = {0.25}> {
    a = Conv<pads=[1,1,1,1]>(x, first)  b = GroupNormalization<num_groups=2>(a, gain8, bias8)  c = Relu(b)
    d = Conv<pads=[1,1,1,1], group=8>(c, depthwise)  u = Conv<pads=[1,1,1,1], group=2>(d, grouped)
    e = MaxPool<kernel_shape=[2,2], strides=[2,2]>(u)
    f = Resize(e, , twice)  g = Add(f, c)  h = Conv<pads=[1,1,1,1]>(g, second, bias32)
    i = Reshape(h, tokens)  j = Transpose<perm=[0,2,1]>(i)  n = LayerNormalization(j, gain32, bias32)
    q = MatMul(n, wq)  q4 = Reshape(q, by_head)  qt = Transpose<perm=[0,2,1,3]>(q4)
    k = MatMul(n, wk)  k4 = Reshape(k, by_head)  kt = Transpose<perm=[0,2,3,1]>(k4)
    v4 = Reshape(n, by_head)  vt = Transpose<perm=[0,2,1,3]>(v4)
    low, high = Split<axis=3, num_outputs=2>(qt)  minus = Neg(high)  turned = Concat<axis=3>(minus, low)
    straight = Mul(qt, cos)  across = Mul(turned, sin)  rotated = Add(straight, across)
    s = MatMul(rotated, kt)  scaled = Mul(s, quarter)  shares = Softmax(scaled)  o = MatMul(shares, vt)
    ot = Transpose<perm=[0,2,1,3]>(o)  m = Reshape(ot, merged)
    wide = MatMul(m, up)  active = Gelu(wide)  narrow = MatMul(active, down)  y = Add(narrow, j)
    zt = Transpose<perm=[0,1,3,2]>(z)  p = MatMul(zt, z) }"""
SHAPES = {
    "first": (8, 4, 3, 3),
    "depthwise": (8, 1, 3, 3),
    "second": (32, 8, 3, 3),
    "gain8": (8,),
    "bias8": (8,),
    "gain32": (32,),
    "bias32": (32,),
    "wq": (32, 32),
    "wk": (32, 32),
    "cos": (1, 1, 36, 16),
    "sin": (1, 1, 36, 16),
    "up": (32, 48),
    "down": (48, 32),
    "grouped": (8, 4, 3, 3),
}

if __name__ == "__main__":
    weights = {name: noise(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(SHAPES.items())}
    feed = {"x": noise(1, 4, 6, 6), "z": noise(1, 4, 3, 5)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(make_model(GRAPH, opset=21, **weights), Path(folder) / "source.onnx")
        np.savez(HERE / "inputs.npz", **feed)
        np.savez(HERE / "expected.npz", **dict(zip("yp", run_model(source, feed), strict=True)))
        for precision in ("fp32", "fast"):
            cleave("compile", source, "-o", HERE / f"{precision}.onnx", "--precision", precision)
        cleave("split", source, "-o", HERE / "split.json", "--devices", "cpu", "--memory", "20KB")
