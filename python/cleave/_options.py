"""Keyword options, and the command line's words for them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypedDict

from ._core import UsageError

PathLike = str | os.PathLike[str]
Strings = str | Sequence[str]
# An .npz file, or arrays by name.
Data = PathLike | Mapping[str, object]
# The same, a folder of such files, or any number of samples. For a model with one input, a sample may be a bare array.
Samples = Data | Iterable[object]


class SourceOptions(TypedDict, total=False):
    define: PathLike | Sequence[PathLike]
    assume: Mapping[str, object]
    checkpoint: PathLike
    tags: Strings
    signature: str
    collapse: PathLike
    params: PathLike | Sequence[PathLike]


class InspectOptions(SourceOptions, total=False):
    dim: Mapping[str, int]


class SessionOptions(SourceOptions, total=False):
    device: Strings | Mapping[str, str]
    provider: Mapping[str, PathLike]
    threads: int
    kernels: bool


class CompareOptions(SessionOptions, InspectOptions, total=False):
    data: Samples
    tolerance: float


class BenchOptions(SessionOptions, InspectOptions, total=False):
    data: Data
    seconds: float
    profile: bool


class OptimiseOptions(InspectOptions, total=False):
    input: Strings
    outputs: Strings
    batch: int
    mean: str | Sequence[float]
    scale: str | Sequence[float]
    reverse_channels: bool
    layout: Strings
    fp16_io: bool
    last_logits: bool
    fp16_cache: bool
    note: Mapping[str, str]
    opset: int
    data: Samples
    expect: Data
    verify: bool
    strict: bool
    threads: int
    disable: Strings
    keep: Strings
    explain: Strings
    report: PathLike


class CompileOptions(OptimiseOptions, total=False):
    target: Literal["cpu", "onnx", "cuda", "webgpu", "htp", "openvino"]
    precision: Literal["fp32", "fast", "fp16", "int8", "int4", "w8a16"]
    max_error: float
    keep_fp32: Strings
    print_after: Strings
    save_params: PathLike
    weights: Literal["inside", "beside"]
    copy_kernels: bool
    require_kernels: bool
    part: Strings


class SplitOptions(OptimiseOptions, total=False):
    devices: Strings
    provider: Mapping[str, PathLike]
    place: Strings | Mapping[str, str]
    constant: Strings
    memory: str | int
    precision: Literal["fp32", "w8a16"]
    keep_fp32: Strings
    soc: str
    vtcm: int
    min_db: float
    contexts: bool
    deadline: float


# On unless they are turned off.
NEGATED = {"verify", "kernels", "profile"}
# `output` is the file that is written.
RENAMED = {"outputs": "output"}


def output_path(path: PathLike) -> str:
    """The command line takes an empty name for its default."""
    if not (text := os.fspath(path)):
        raise UsageError("the output's name is empty")
    return text


def text_of(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def values_of(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{key}={text_of(entry)}" for key, entry in value.items())
    elif isinstance(value, str) or not isinstance(value, Sequence):
        yield text_of(value)
    elif all(isinstance(entry, str | os.PathLike) for entry in value):
        yield from map(text_of, value)
    else:
        yield ",".join(map(text_of, value))


def words_of(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = RENAMED.get(name, name).replace("_", "-")
        if value is None:
            continue
        if name in NEGATED:
            yield from [] if value else [f"--no-{flag}"]
        elif isinstance(value, bool):
            yield from [f"--{flag}"] if value else []
        else:
            yield from (f"--{flag}={text}" for text in values_of(value))


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := sorted(options.keys() - known.__annotations__.keys()):
        raise TypeError(f"unknown options {unknown}; there are {sorted(known.__annotations__)}")
