"""Made the files of this folder with rounded pixels, byte scores, 8-bit blocks and a lookup. Never make them again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save
from test_int8 import WIDTH, bottleneck, self_attention
from test_quantised_sources import blocked_model


def store(name, model, feed, calibration=None):
    with tempfile.TemporaryDirectory() as folder:
        options = ()
        if calibration is not None:
            np.savez(Path(folder) / "sample.npz", **calibration)
            options = ("--precision", "int8", "--data", Path(folder) / "sample.npz")
        cleave("compile", save(model, Path(folder) / "source.onnx"), "-o", HERE / f"{name}.onnx", *options)
    # What the bodies give, in a runtime without the kernels.
    np.savez(HERE / f"{name}.npz", expected=run_model(HERE / f"{name}.onnx", feed)[0], **feed)


if __name__ == "__main__":
    image = {"x": noise(1, 128, 4, 5)}
    store("rounded_pixels", bottleneck(), image, image)
    store("byte_scores", self_attention(), {"x": noise(1, 20, WIDTH)}, {"x": noise(1, 600, WIDTH)})
    store("blocked_bytes", blocked_model(zero_points=True, bits=8), {"x": noise(1, 3, 160)})
    tied = (
        "(int64[N] ids) => (float[N,512] y) { rows = Gather(table, ids)  t = Tanh(rows)  y = Gemm<transB=1>(t, table) }"
    )
    tokens = {"ids": np.arange(-3, 500, 29)}
    store("tied_lookup", make_model(tied, table=noise(512, 64) / 4), tokens, tokens)
