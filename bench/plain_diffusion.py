"""Stable Diffusion 1.5's UNet and VAE decoder with random weights, in the operators that PyTorch exports at opset 17.

The sizes are fixed, so the graphs lack an export's shape arithmetic. That favours the source in a race.
"""

import math
from dataclasses import dataclass
from pathlib import Path

from plain_onnx import FLOAT, Graph

GROUPS = 32


@dataclass
class Image:
    name: str
    channels: int
    side: int


class Layers(Graph):
    def narrowed(self, x: str) -> str:
        return x if self.dtype == FLOAT else self.node("Cast", x, to=self.dtype)

    def finish_image(self, x: Image) -> Path:
        result = x.name if self.dtype == FLOAT else self.node("Cast", x.name, to=FLOAT)
        return self.finish(result, 1, x.channels, x.side, x.side)

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.vector(shape))

    def bias(self, *shape: int) -> str:
        return self.weight(*shape, deviation=0.05)

    def gain(self, *shape: int) -> str:
        return self.weight(*shape, deviation=0.1, mean=1.0)

    def silu(self, x: str) -> str:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def linear(self, x: str, inputs: int, outputs: int, has_bias: bool = True) -> str:
        product = self.node("MatMul", x, self.weight(inputs, outputs, deviation=inputs**-0.5))
        return self.node("Add", self.bias(outputs), product) if has_bias else product

    def gemm(self, x: str, inputs: int, outputs: int) -> str:
        return self.node("Gemm", x, self.weight(outputs, inputs, deviation=inputs**-0.5), self.bias(outputs), transB=1)

    def conv(self, x: Image, channels: int, size: int = 3, stride: int = 1) -> Image:
        filters = self.weight(channels, x.channels, size, size, deviation=x.channels**-0.5 / size)
        y = self.node("Conv", x.name, filters, self.bias(channels), pads=[size // 2] * 4, strides=[stride] * 2)
        return Image(y, channels, x.side // stride)

    def group_norm(self, x: Image, activates: bool = True) -> Image:
        ones, zeros = self.vector([1.0] * GROUPS, self.dtype), self.vector([0.0] * GROUPS, self.dtype)
        groups = self.node("InstanceNormalization", self.reshape(x.name, 0, GROUPS, -1), ones, zeros, epsilon=1e-5)
        scaled = self.node("Mul", self.reshape(groups, 1, x.channels, x.side, x.side), self.gain(x.channels, 1, 1))
        y = self.node("Add", scaled, self.bias(x.channels, 1, 1))
        return Image(self.silu(y) if activates else y, x.channels, x.side)

    def resnet(self, x: Image, channels: int, time: str = "", time_width: int = 0) -> Image:
        y = self.conv(self.group_norm(x), channels)
        if time:
            y.name = self.node("Add", y.name, self.reshape(self.gemm(time, time_width, channels), 1, channels, 1, 1))
        y = self.conv(self.group_norm(y), channels)
        skip = x if x.channels == channels else self.conv(x, channels, size=1)
        return Image(self.node("Add", skip.name, y.name), channels, x.side)

    def upsample(self, x: Image) -> Image:
        scales = self.vector([1.0, 1.0, 2.0, 2.0], FLOAT)
        y = self.node("Resize", x.name, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return self.conv(Image(y, x.channels, 2 * x.side), x.channels)

    def tokens_of(self, x: Image) -> str:
        return self.reshape(self.node("Transpose", x.name, perm=[0, 2, 3, 1]), 1, -1, x.channels)

    def image_of(self, tokens: str, like: Image) -> Image:
        y = self.node("Transpose", self.reshape(tokens, 1, like.side, like.side, -1), perm=[0, 3, 1, 2])
        return Image(y, like.channels, like.side)

    def attention(self, x: str, width: int, heads: int, context: str, context_width: int) -> str:
        def project(source: str, inputs: int, perm: list[int]) -> str:
            by_head = self.reshape(self.linear(source, inputs, width, has_bias=False), 1, -1, heads, width // heads)
            return self.node("Transpose", by_head, perm=perm)

        scale = self.scalar((width // heads) ** -0.25)
        query = self.node("Mul", project(x, width, [0, 2, 1, 3]), scale)
        key = self.node("Mul", project(context, context_width, [0, 2, 3, 1]), scale)
        weights = self.node("Softmax", self.node("MatMul", query, key), axis=-1)
        mixed = self.node("MatMul", weights, project(context, context_width, [0, 2, 1, 3]))
        return self.linear(self.reshape(self.node("Transpose", mixed, perm=[0, 2, 1, 3]), 1, -1, width), width, width)

    def feed_forward(self, x: str, width: int) -> str:
        both = self.linear(x, width, 8 * width)
        value, gate = (
            self.node("Slice", both, self.vector([begin]), self.vector([begin + 4 * width]), self.vector([-1]))
            for begin in (0, 4 * width)
        )
        erf = self.node("Erf", self.node("Div", gate, self.scalar(math.sqrt(2))))
        gelu = self.node("Mul", self.node("Mul", gate, self.node("Add", erf, self.scalar(1))), self.scalar(0.5))
        return self.linear(self.node("Mul", value, gelu), 4 * width, width)

    def transformer(self, image: Image, context: str, context_width: int) -> Image:
        width = image.channels

        def normed(tokens: str) -> str:
            return self.node("LayerNormalization", tokens, self.gain(width), self.bias(width), axis=-1)

        x = self.tokens_of(self.conv(self.group_norm(image, activates=False), width, size=1))
        own = normed(x)
        x = self.node("Add", self.attention(own, width, 8, own, width), x)
        x = self.node("Add", self.attention(normed(x), width, 8, context, context_width), x)
        x = self.node("Add", self.feed_forward(normed(x), width), x)
        y = self.conv(self.image_of(x, image), width, size=1)
        return Image(self.node("Add", y.name, image.name), width, image.side)

    def time_embedding(self, width: int) -> str:
        frequencies = self.vector([1e4 ** (-2 * i / width) for i in range(width // 2)], FLOAT)
        angles = self.node("Mul", self.input("timestep", 1, 1), frequencies)
        waves = self.narrowed(self.node("Concat", self.node("Cos", angles), self.node("Sin", angles), axis=1))
        return self.silu(self.gemm(self.silu(self.gemm(waves, width, 4 * width)), 4 * width, 4 * width))


def unet(path: Path, dtype: int, widths: list[int], depth: int, side: int, context_width: int) -> Path:
    layers = Layers(path, dtype)
    x = layers.conv(Image(layers.narrowed(layers.input("latent", 1, 4, side, side)), 4, side), widths[0])
    time = layers.time_embedding(widths[0])
    context = layers.narrowed(layers.input("context", 1, 77, context_width))
    last = len(widths) - 1

    def block(image: Image, width: int, attends: bool) -> Image:
        image = layers.resnet(image, width, time, 4 * widths[0])
        return layers.transformer(image, context, context_width) if attends else image

    skips = [x]
    for level, width in enumerate(widths):
        for _ in range(depth):
            skips.append(block(skips[-1], width, attends=level < last))
        if level < last:
            skips.append(layers.conv(skips[-1], width, stride=2))
    x = block(block(skips[-1], widths[-1], attends=True), widths[-1], attends=False)
    for level, width in reversed(list(enumerate(widths))):
        for _ in range(depth + 1):
            skip = skips.pop()
            joined = Image(layers.node("Concat", x.name, skip.name, axis=1), x.channels + skip.channels, x.side)
            x = block(joined, width, attends=level < last)
        if level > 0:
            x = layers.upsample(x)
    return layers.finish_image(layers.conv(layers.group_norm(x), 4))


def vae_decoder(path: Path, dtype: int, widths: list[int], depth: int, side: int) -> Path:
    layers = Layers(path, dtype)
    width = widths[-1]
    latent = Image(layers.narrowed(layers.input("latent", 1, 4, side, side)), 4, side)
    x = layers.resnet(layers.conv(layers.conv(latent, 4, size=1), width), width)
    tokens = layers.tokens_of(layers.group_norm(x, activates=False))
    attended = layers.image_of(layers.attention(tokens, width, 1, tokens, width), x)
    x = layers.resnet(Image(layers.node("Add", attended.name, x.name), width, side), width)
    for level, width in reversed(list(enumerate(widths))):
        for _ in range(depth + 1):
            x = layers.resnet(x, width)
        if level > 0:
            x = layers.upsample(x)
    return layers.finish_image(layers.conv(layers.group_norm(x), 3))
