"""Made the files of this folder whose layers allow matrix tiles. Never make them again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

GRAPH = """(float[1,32,6,6] x) => (float[1,32,6,48] y) {
    t = Tanh(x)  c = Conv<pads=[1,1,1,1]>(t, filters)  wide = MatMul(c, up)
    value = MatMul(wide, values)  g = MatMul(wide, gates)  gate = Gelu(g)  y = Mul(value, gate) }"""
SHAPES = {"filters": (32, 32, 3, 3), "up": (6, 48), "values": (48, 48), "gates": (48, 48)}

if __name__ == "__main__":
    weights = {name: noise(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(SHAPES.items())}
    feed = {"x": noise(1, 32, 6, 6)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(make_model(GRAPH, opset=21, **weights), Path(folder) / "source.onnx")
        np.savez(HERE / "tiles.npz", **feed, y=run_model(source, feed)[0])
        for precision in ("fp32", "fast"):
            cleave("compile", source, "-o", HERE / f"tiles_{precision}.onnx", "--precision", precision)
