"""Writes ONNX models with random weights, on a machine that has nothing but Python's own library."""

import math
import random
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path

FLOAT, INT64, FLOAT16 = 1, 7, 10
STRUCT_CODES = {FLOAT: "f", INT64: "q", FLOAT16: "e"}
# Weights repeat after so many numbers. It is prime, so that the rows of a matrix differ.
PERIOD = 65_521

Setting = int | float | str | list[int]


def varint(number: int) -> bytes:
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | float | str | bytes]) -> bytes:
    """A protobuf message, from its fields' numbers and values."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            encoded += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(payload)) + payload
    return encoded


def attribute(name: str, value: Setting) -> bytes:
    if isinstance(value, list):
        return message((1, name), (20, 7), *((8, entry) for entry in value))
    kind, field = {float: (1, 2), int: (2, 3), str: (3, 4)}[type(value)]
    return message((1, name), (20, kind), (field, value))


def port(name: str, shape: Sequence[int]) -> bytes:
    sizes = message(*((1, message((1, size))) for size in shape))
    return message((1, name), (2, message((1, message((1, FLOAT), (2, sizes))))))


def packed(numbers: Sequence[float], dtype: int) -> bytes:
    return struct.pack(f"<{len(numbers)}{STRUCT_CODES[dtype]}", *numbers)


@cache
def normal_numbers(mean: float, deviation: float, dtype: int) -> bytes:
    numbers = random.Random(0)
    return packed([numbers.gauss(mean, deviation) for _ in range(PERIOD)], dtype)


class Graph:
    """Its weights are of `dtype`, and go to PATH.data as they are made. Its inputs and outputs are float32."""

    def __init__(self, path: Path, dtype: int) -> None:
        self.path, self.dtype = path, dtype
        self.data = Path(f"{path}.data").open("wb")  # noqa: SIM115  # `finish` closes it.
        self.fields: list[tuple[int, bytes]] = []
        self.starts = random.Random(1)

    def new_name(self) -> str:
        return f"v{len(self.fields)}"

    def input(self, name: str, *shape: int) -> str:
        self.fields.append((11, port(name, shape)))
        return name

    def node(self, kind: str, *inputs: str, **settings: Setting) -> str:
        name = self.new_name()
        attributes = ((5, attribute(key, value)) for key, value in settings.items())
        self.fields.append((1, message(*((1, x) for x in inputs), (2, name), (3, name), (4, kind), *attributes)))
        return name

    def initializer(self, shape: Sequence[int], dtype: int, *contents: tuple[int, int | bytes]) -> str:
        name = self.new_name()
        self.fields.append((5, message(*((1, size) for size in shape), (2, dtype), (8, name), *contents)))
        return name

    def vector(self, numbers: Sequence[float], dtype: int = INT64) -> str:
        return self.initializer([len(numbers)], dtype, (9, packed(numbers, dtype)))

    def scalar(self, number: float) -> str:
        return self.initializer([], self.dtype, (9, packed([number], self.dtype)))

    def weight(self, *shape: int, deviation: float, mean: float = 0.0) -> str:
        numbers = normal_numbers(mean, deviation, self.dtype)
        width = len(numbers) // PERIOD
        start, length = self.starts.randrange(PERIOD) * width, math.prod(shape) * width
        self.data.write(bytes(-self.data.tell() % 64))
        place = {"location": f"{self.path.name}.data", "offset": self.data.tell(), "length": length}
        self.data.write((numbers * (length // len(numbers) + 2))[start : start + length])
        entries = ((13, message((1, key), (2, str(value)))) for key, value in place.items())
        return self.initializer(shape, self.dtype, (14, 1), *entries)

    def finish(self, result: str, *shape: int) -> Path:
        self.data.close()
        naming = message((1, result), (2, "result"), (4, "Identity"))
        graph = message((2, "graph"), *self.fields, (1, naming), (12, port("result", shape)))
        self.path.write_bytes(message((1, 8), (7, graph), (8, message((2, 17)))))
        return self.path
