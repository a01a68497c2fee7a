"""Made the model of this folder that pads, gates and warps an image. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

if __name__ == "__main__":
    model = make_model(
        """(float[N,3,10,12] x, float[N,5,6,2] grid) => (float[N,2,5,6] y) {
            padded = Pad<mode="reflect">(x, pads)
            wide = Conv(padded, up)  bent = PRelu(wide, slopes)
            mixed = Conv<group=5>(bent, taps)  again = PRelu(mixed, slopes)
            cropped = Slice(again, starts, ends, axes)
            y = GridSample<padding_mode="border", align_corners=1>(cropped, grid)
        }""",
        pads=np.array([0, 0, 1, 2, 0, 0, 3, 0]),
        up=noise(5, 3, 1, 1),
        slopes=noise(5, 1, 1),
        taps=noise(5, 1, 3, 3),
        starts=np.array([2]),
        ends=np.array([4]),
        axes=np.array([1]),
    )
    feed = {"x": noise(1, 3, 10, 12), "grid": noise(1, 5, 6, 2)}
    with tempfile.TemporaryDirectory() as folder:
        source = save(model, Path(folder) / "warp.onnx")
        cleave("compile", source, "-o", HERE / "warp.onnx")
        np.savez_compressed(HERE / "warp.npz", expected=run_model(source, feed)[0], **feed)
