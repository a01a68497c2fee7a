"""Made the file of this folder that has the layers of everyday models. Never make it again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save

GRAPH = """(float[1,8,12,12] image, float[5,2,6] steps, float[2,40,2,8] heads, float[2,1,16] scale) => (
        float[1,8,36,36] picture, float[5,1,2,4] short, float[5,1,2,4] gated,
        float[2,40,16] tokens, float[2,40,2,8] y) {
    wide = Conv(image, expansion)  lit = HardSwish(wide)  mixed = Conv<group=24, pads=[1,1,1,1]>(lit, depthwise)
    mean = GlobalAveragePool(mixed)  gate = Sigmoid(mean)  excited = Mul(mixed, gate)
    narrow = Conv(excited, projection)  again = Conv<group=8, pads=[1,1,1,1]>(narrow, second)
    block = Conv(again, pointwise)
    large = ConvTranspose<strides=[2,2]>(block, spread)  larger = Resize<mode="linear">(large, , factors)
    flipped = Slice(larger, ends, begins, last, ends)  sine = Sin(flipped)  square = Mul(sine, sine)
    picture = Add(square, flipped)
    short = LSTM<hidden_size=4>(steps, lstm_w, lstm_r)  gated = GRU<hidden_size=4>(steps, gru_w, gru_r)
    flat = Reshape(heads, merged)  normed = LayerNormalization(flat, gain)  tokens = Mul(normed, scale)
    pairs = Reshape(heads, paired)  even, odd = Split<axis=4, num_outputs=2>(pairs)  minus = Neg(odd)
    both = Concat<axis=4>(minus, even)  turned = Reshape(both, unpaired)
    a = Mul(heads, cos)  b = Mul(turned, sin)  y = Add(a, b) }"""
SHAPES = {
    "expansion": (24, 8, 1, 1),
    "depthwise": (24, 1, 3, 3),
    "projection": (8, 24, 1, 1),
    "second": (8, 1, 3, 3),
    "pointwise": (8, 8, 1, 1),
    "spread": (8, 8, 2, 2),
    "lstm_w": (1, 16, 6),
    "lstm_r": (1, 16, 4),
    "gru_w": (1, 12, 6),
    "gru_r": (1, 12, 4),
    "gain": (16,),
    "cos": (40, 1, 8),
    "sin": (40, 1, 8),
}
INTEGERS = {
    "ends": [-1],
    "begins": [-99],
    "last": [3],
    "merged": [2, 40, 16],
    "paired": [2, 40, 2, 4, 2],
    "unpaired": [2, 40, 2, 8],
}

if __name__ == "__main__":
    constants = {name: noise(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(SHAPES.items())}
    constants |= {name: np.array(numbers) for name, numbers in INTEGERS.items()}
    constants["factors"] = np.array([1, 1, 1.5, 1.5], np.float32)
    feed = {
        "image": noise(1, 8, 12, 12),
        "steps": noise(5, 2, 6),
        "heads": noise(2, 40, 2, 8),
        "scale": noise(2, 1, 16),
    }
    with tempfile.TemporaryDirectory() as folder:
        source = save(make_model(GRAPH, opset=21, **constants), Path(folder) / "source.onnx")
        np.savez(HERE / "everyday_inputs.npz", **feed)
        np.savez(HERE / "everyday_expected.npz", *run_model(source, feed))
        cleave("compile", source, "-o", HERE / "everyday.onnx")
