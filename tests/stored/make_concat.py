"""Made the model of this folder that splits and joins channels. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        """(float[N,256,20] x) => (float[N,256,23] y) {
            a, b, c = Split<axis=2>(x, widths)
            y = Concat<axis=2>(c, a, b, a)
        }""",
        widths=np.array([3, 8, 9]),
    )
    feed = {"x": np.round(noise(1, 256, 20) * 8)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "concat.onnx")
        cleave("compile", source, "-o", HERE / "concat.onnx")
        np.savez_compressed(HERE / "concat.npz", expected=run_model(source, feed)[0], **feed)
