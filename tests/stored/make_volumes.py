"""Made the model of this folder that convolves, pools and enlarges volumes. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

TEXT = """(float[N,2,D,H,W] x) => (float[N,8,?,?,?] y) {
    a = Conv<pads=[2,1,1,0,1,1]>(x, dense)  normed = InstanceNormalization(a, gain, gain)
    b = Conv<group=2, strides=[2,1,1]>(normed, grouped)  c = Conv<group=8, pads=[1,1,1,1,1,1]>(b, depthwise)
    up = ConvTranspose<strides=[2,2,2]>(c, spread, gain)  pooled = AveragePool<kernel_shape=[2,3,2]>(up)
    y = Resize<mode="linear">(pooled, , scales) }"""

if __name__ == "__main__":
    constants = {"dense": noise(8, 2, 3, 3, 3), "gain": noise(8), "grouped": noise(8, 4, 2, 1, 1)}
    constants |= {"depthwise": noise(8, 1, 3, 3, 3), "spread": noise(8, 8, 2, 2, 2)}
    feed = {"x": noise(2, 2, 5, 3, 4)}
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(TEXT, scales=np.array([1, 1, 2, 1, 0.5], np.float32), **constants)
        source = save(model, Path(folder) / "volumes.onnx")
        cleave("compile", source, "-o", HERE / "volumes.onnx")
        np.savez(HERE / "volumes.npz", expected=run_model(source, feed)[0], **feed)
