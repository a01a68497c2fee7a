"""Made the model of this folder that gathers single floats. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        "(float[N,9] x) => (float[N,6,20] y) { y = Gather<axis=1>(x, at) }", at=np.arange(120).reshape(6, 20) % 17 - 8
    )
    feed = {"x": noise(3, 9)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "gather.onnx")
        cleave("compile", source, "-o", HERE / "gather.onnx")
        np.savez(HERE / "gather.npz", expected=run_model(source, feed)[0], **feed)
