"""Made the files of this folder that multiply bytes. Never make them again."""

import tempfile
from pathlib import Path

import numpy as np
from make import HERE, cleave, make_model, noise, run_model, save
from onnxruntime import quantization
from test_low_precision import Samples

GRAPH = """(float[1,8,4,128] x) => (float[1,32,2,48] y) {
    a = Conv<pads=[1,1,1,1]>(x, first)  r = Relu(a)  b = Conv<pads=[1,1,1,1]>(r, second)  sum = Add(b, r)
    s = MaxPool<kernel_shape=[2,2], strides=[2,2]>(sum)
    wide = MatMul(s, up)  t = Tanh(wide)  scaled = Mul(t, wide)
    value = MatMul(scaled, values)  g = MatMul(scaled, gates)  gate = Gelu(g)  y = Mul(value, gate) }"""
SHAPES = {"first": (32, 8, 3, 3), "second": (32, 32, 3, 3), "up": (64, 64), "values": (64, 48), "gates": (64, 48)}

if __name__ == "__main__":
    weights = {name: noise(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(SHAPES.items())}
    feed = {"x": noise(1, 8, 4, 128)}
    np.savez(HERE / "int8_inputs.npz", **feed)
    with tempfile.TemporaryDirectory() as folder:
        source = save(make_model(GRAPH, opset=21, **weights), Path(folder) / "source.onnx")
        options = ("--precision", "int8", "--data", HERE / "int8_inputs.npz", "--max-error", "0.1")
        cleave("compile", source, "-o", HERE / "int8.onnx", *options)
        quantization.quantize_dynamic(source, Path(folder) / "dynamic.onnx")
        kinds = ["Conv", "Relu", "Add", "MaxPool"]
        quantization.quantize_static(source, Path(folder) / "static.onnx", Samples(feed), op_types_to_quantize=kinds)
        for name in ("dynamic", "static"):
            cleave("compile", Path(folder) / f"{name}.onnx", "-o", HERE / f"int8_{name}.onnx")
    # What the bodies give, in a runtime without the kernels.
    results = {name: run_model(HERE / f"{name}.onnx", feed)[0] for name in ("int8", "int8_dynamic", "int8_static")}
    np.savez(HERE / "int8_expected.npz", **results)
