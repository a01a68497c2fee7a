"""Made the model of this folder that rotates a part of each head. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        """(float[N,T,3,10] x, float[1,1,T,4] cos, float[1,1,T,4] sin) => (float[N,3,T,10] y) {
            heads = Transpose<perm=[0,2,1,3]>(x)
            first, rest = Split<axis=3>(heads, parts)
            low, high = Split<axis=3>(first, halves)
            minus = Neg(high)
            turned = Concat<axis=3>(minus, low)
            a = Mul(first, cos)
            b = Mul(turned, sin)
            rotated = Add(a, b)
            y = Concat<axis=3>(rotated, rest)
        }""",
        parts=np.int64([4, 6]),
        halves=np.int64([2, 2]),
    )
    feed = {"x": noise(2, 5, 3, 10), "cos": noise(1, 1, 5, 4, seed=1), "sin": noise(1, 1, 5, 4, seed=2)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "partial_rotary.onnx")
        cleave("compile", source, "-o", HERE / "partial_rotary.onnx")
        np.savez(HERE / "partial_rotary.npz", expected=run_model(source, feed)[0], **feed)
