"""Holds cleave.ops against PyTorch, and times a cached call beside ONNX Runtime's own.

./dev bench ops
"""

import itertools
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from cleave import ops
from common import describe_machine
from torch.nn import functional


def cases() -> Iterator[tuple[str, Any, torch.Tensor]]:
    torch.manual_seed(0)
    images, signal = torch.randn(2, 3, 37, 50), torch.randn(2, 4000)
    targets: list[dict[str, Any]] = [{"size": size} for size in [(74, 100), (20, 13), (1, 1), (61, 33)]]
    targets += [{"scale_factor": scale} for scale in (2, 0.5, 1.3, (0.7, 2.5))]
    forms: list[dict[str, Any]] = [{}, {"align_corners": True}, {"antialias": True}]
    for mode, target, form in itertools.product(["nearest", "bilinear", "bicubic"], targets, forms):
        if mode != "nearest" or not form:
            options = {"mode": mode, **target, **form}
            yield (
                f"interpolate {options}",
                ops.interpolate(images, **options),
                functional.interpolate(images, **options),
            )
    yield "matmul", ops.matmul(images, images.mT), images @ images.mT
    for points in (256, 400, 4096):
        yield f"rfft {points}", ops.rfft(signal, points), torch.fft.rfft(signal, points)
    for n_fft, length, center in [(512, 400, True), (400, 400, True), (256, 256, False)]:
        window = torch.hann_window(length)
        expected = torch.stft(signal, n_fft, 160, length, window, center, return_complex=True)
        yield f"stft {n_fft}", ops.stft(signal, n_fft, 160, window, center), expected
    yield "top_k", ops.top_k(images, 5, 2)[1], images.topk(5, 2).indices
    yield "slice", ops.slice(images, [3, -20], [30, 100], [2, 3], [4, 1]), images[:, :, 3:30:4, -20:]


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=2000, repeat=15)) / 2000 * 1e6


def time_cached_call() -> None:
    x: np.ndarray = np.ones((4, 4), np.float32)
    text = '<ir_version: 10, opset_import: ["": 22]> g (float[4,4] x) => (float[4,4] y) { y = Softmax<axis=0>(x) }'
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    theirs = microseconds(partial(session.run, None, {"x": x}))
    ours = microseconds(partial(ops.op, "Softmax", x, axis=0))
    print(f"a cached Softmax of 16 numbers: {ours:.1f} microseconds, and {theirs:.1f} in ONNX Runtime's own session")


if __name__ == "__main__":
    print(describe_machine())
    errors = {}
    for label, actual, wanted in cases():
        same_shape = actual.shape == wanted.shape
        errors[label] = (
            float((torch.from_numpy(actual) - wanted).abs().max() / wanted.abs().max()) if same_shape else np.inf
        )
    wrong = {label: error for label, error in errors.items() if not error < 1e-4}
    print(f"{len(errors) - len(wrong)} of {len(errors)} cases are within 1e-4 of PyTorch", *wrong.items(), sep="\n")
    time_cached_call()
    raise SystemExit(1 if wrong else 0)
