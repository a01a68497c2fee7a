"""Makes decoder.onnx: a small image decoder in the style of Stable Diffusion's, with seeded random weights.

It is spelled as PyTorch's TorchScript exporter spells such a model, so it has something for most stages to do.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LATENT_CHANNELS = 4
WIDTHS = (96, 64, 32)
GROUPS = 8


class Decoder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, value: np.ndarray) -> str:
        name = f"constant_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(value, name))
        return name

    def noise(self, shape: tuple[int, ...], spread: float, mean: float = 0) -> str:
        return self.constant(self.random.normal(mean, spread, shape).astype(np.float32))

    def node(self, op: str, *inputs: str, **attributes: int | float | str | list[int]) -> str:
        name = f"{op}_{len(self.nodes)}"
        node = helper.make_node(op, inputs, [f"{name}_output"], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return f"{name}_output"

    def conv(self, x: str, inputs: int, outputs: int, side: int = 3) -> str:
        weight = self.noise((outputs, inputs, side, side), (inputs * side * side) ** -0.5)
        return self.node("Conv", x, weight, self.noise((outputs,), 0.1), pads=[side // 2] * 4)

    def norm_and_silu(self, x: str, channels: int) -> str:
        grouped = self.node("Reshape", x, self.constant(np.array([0, GROUPS, -1], np.int64)))
        ones, zeros = self.constant(np.ones(GROUPS, np.float32)), self.constant(np.zeros(GROUPS, np.float32))
        normed = self.node("InstanceNormalization", grouped, ones, zeros, epsilon=1e-6)
        image = self.node("Reshape", normed, self.node("Shape", x))
        scaled = self.node("Mul", image, self.noise((channels, 1, 1), 0.2, mean=1))
        shifted = self.node("Add", scaled, self.noise((channels, 1, 1), 0.1))
        return self.node("Mul", shifted, self.node("Sigmoid", shifted))

    def residual_block(self, x: str, inputs: int, outputs: int) -> str:
        hidden = self.conv(self.norm_and_silu(x, inputs), inputs, outputs)
        hidden = self.conv(self.norm_and_silu(hidden, outputs), outputs, outputs)
        return self.node("Add", x if inputs == outputs else self.conv(x, inputs, outputs, side=1), hidden)

    def upsample(self, x: str, channels: int) -> str:
        scales = self.constant(np.array([1, 1, 2, 2], np.float32))
        large = self.node("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return self.conv(large, channels, channels)

    def build(self) -> onnx.ModelProto:
        channels = WIDTHS[0]
        x = self.conv("latent", LATENT_CHANNELS, channels)
        for level, width in enumerate(WIDTHS):
            x = self.residual_block(self.upsample(x, channels) if level > 0 else x, channels, width)
            channels = width
        self.conv(self.norm_and_silu(x, channels), channels, 3)
        self.nodes[-1].output[0] = "image"

        floats = onnx.TensorProto.FLOAT
        latent = helper.make_tensor_value_info("latent", floats, ["batch", LATENT_CHANNELS, "height", "width"])
        image = helper.make_tensor_value_info("image", floats, ["batch", 3, "4*height", "4*width"])
        graph = helper.make_graph(self.nodes, "decoder", [latent], [image], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    model = Decoder().build()
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("decoder.onnx"))
