"""Made the model of this folder that enlarges a channels-first image. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        """(float[N,4,H,W] x) => (float[N,3,?,?] y) {
            logits = Conv(x, w)
            y = Resize<mode="linear">(logits, , scales)
        }""",
        w=noise(3, 4, 1, 1),
        scales=np.float32([1, 1, 4, 4]),
    )
    feed = {"x": noise(2, 4, 3, 5)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "planes.onnx")
        cleave("compile", source, "-o", HERE / "planes.onnx")
        np.savez(HERE / "planes.npz", expected=run_model(source, feed)[0], **feed)
