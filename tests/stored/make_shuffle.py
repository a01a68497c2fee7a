"""Made the model of this folder that shuffles channels. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        """(float[N,40,6] a, float[N,40,6] b) => (float[N,40,12] y) {
            joined = Concat<axis=2>(a, b)  grouped = Reshape(joined, groups)
            swapped = Transpose<perm=[0,1,3,2]>(grouped)  mixed = Reshape(swapped, whole)
            first, second = Split<axis=2, num_outputs=2>(mixed)
            again = Concat<axis=2>(second, first)  regrouped = Reshape(again, groups)
            turned = Transpose<perm=[0,1,3,2]>(regrouped)  y = Reshape(turned, whole)
        }""",
        groups=np.array([0, 0, 2, 6]),
        whole=np.array([0, 0, 12]),
    )
    feed = {"a": np.round(noise(1, 40, 6) * 8), "b": np.round(noise(1, 40, 6, seed=1) * 8)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "shuffle.onnx")
        cleave("compile", source, "-o", HERE / "shuffle.onnx")
        np.savez_compressed(HERE / "shuffle.npz", expected=run_model(source, feed)[0], **feed)
