"""A function for each command. Options are the command line's, with underscores, and reports are its JSON."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from ._core import MismatchError
from ._files import Model, Scratch
from ._options import (
    BenchOptions,
    CompareOptions,
    CompileOptions,
    InspectOptions,
    PathLike,
    SplitOptions,
    check_names,
    output_path,
    words_of,
)
from ._result import CompileResult, execute, warn_about

if TYPE_CHECKING:
    import onnx


def run_command(
    command: Sequence[str], models: Sequence[Model], options: Mapping[str, object], known: type
) -> dict[str, Any]:
    check_names(options, known)
    scratch = Scratch()
    report = execute(*command, *words_of(scratch.with_arrays_in_files(options)), "--", *map(scratch.path_of, models))
    warn_about(report, stacklevel=3)
    return report


def compile(model: Model, output: PathLike | None = None, **options: Unpack[CompileOptions]) -> CompileResult:
    """Optimises a model, checks that its answers are the same, and writes it to `output` or to a temporary file.

    Raises MismatchError if the answers differ, and Error if the model is bad or unsupported. An inconclusive check
    gives a warning and a result whose `ok` is False, or InconclusiveError with `strict`.
    """
    scratch = None
    if output is None:
        scratch = Scratch()
        output = scratch.new_file("model.xml" if options.get("target") == "openvino" else "model.onnx")
    report = run_command(["compile", "-o", output_path(output)], [model], options, CompileOptions)
    return CompileResult(Path(output).absolute(), report, scratch)


def split(model: Model, output: PathLike, **options: Unpack[SplitOptions]) -> dict[str, Any]:
    """Splits a model between devices, and writes the segments beside the manifest `output`, which Session takes.

    Raises MismatchError if `min_db` is out of reach.
    """
    return run_command(["split", "-o", output_path(output)], [model], options, SplitOptions)


def simplify(
    model: Model,
    check_n: int = 0,
    *,
    overwrite_input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: Mapping[str, object] | None = None,
    **options: Unpack[CompileOptions],
) -> "tuple[onnx.ModelProto, bool]":
    """As onnxsim.simplify. The result is always checked, whatever `check_n` is.

    If its answers differ, an ONNX model comes back unchanged, with False and a warning. If the check is
    inconclusive, the result comes back with the same.
    """
    options.setdefault("target", "onnx")
    if overwrite_input_shapes:
        sizes = {
            name: ",".join(str(size) if size >= 0 else "?" for size in shape)
            for name, shape in overwrite_input_shapes.items()
        }
        given = options.get("input", [])
        options["input"] = [
            *([given] if isinstance(given, str) else given),
            *(f"{name}[{shape}]" for name, shape in sizes.items()),
        ]
    if input_data:
        options["data"] = input_data
    try:
        result = compile(model, **options)
        return result.to_proto(), result.ok
    except MismatchError as mismatch:
        import onnx

        scratch = Scratch()
        if not (path := scratch.path_of(model)).lower().endswith(".onnx"):
            raise
        warnings.warn(str(mismatch), stacklevel=2)
        return onnx.load(path, format="protobuf"), False


def compare(reference: Model, candidate: Model, **options: Unpack[CompareOptions]) -> dict[str, Any]:
    """Runs both on the same inputs. The report's "status" is the verdict, and an inconclusive one gives a warning."""
    return run_command(["compare"], [reference, candidate], options, CompareOptions)


def bench(*models: Model, **options: Unpack[BenchOptions]) -> dict[str, Any]:
    """Times each model on the same inputs. The first is the baseline."""
    return run_command(["bench"], models, options, BenchOptions)


def inspect(model: Model, **options: Unpack[InspectOptions]) -> dict[str, Any]:
    """Inputs, outputs, operators, parameters and FLOPs."""
    info: dict[str, Any] = run_command(["inspect"], [model], options, InspectOptions)["models"][0]
    return info
