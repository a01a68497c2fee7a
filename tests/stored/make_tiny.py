"""Made the model of this folder whose Chain has no team. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        "(float[N,6] x) => (float[N,3] y) { p = MatMul(x, first) h = Tanh(p) y = MatMul(h, second) }",
        first=noise(6, 10),
        second=noise(10, 3),
    )
    feed = {"x": noise(2, 6)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "tiny.onnx")
        cleave("compile", source, "-o", HERE / "tiny.onnx")
        np.savez(HERE / "tiny.npz", expected=run_model(source, feed)[0], **feed)
