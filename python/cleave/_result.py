"""What `compile` returns."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core
from ._files import Scratch
from ._options import PathLike, output_path

if TYPE_CHECKING:
    import onnx


def names_an_ir(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".xml"


def doubts_in(report: dict[str, Any]) -> list[str]:
    """Why the check was inconclusive, for each model of the report for which it was."""
    verdicts = [part.get("verification", part) for part in report.get("models", [report])]
    return [verdict["reason"] for verdict in verdicts if verdict.get("status") == "inconclusive"]


def warn_about(report: dict[str, Any], stacklevel: int) -> None:
    messages = [warning for part in report.get("models", [report]) for warning in part.get("warnings", ())]
    for message in messages + [f"verification was inconclusive: {doubt}" for doubt in doubts_in(report)]:
        warnings.warn(message, stacklevel=stacklevel + 1)


class CompileResult:
    """A compiled model, in the file `path`. If `compile` was given no output, the file goes when this object does.

    `report` has the keys of `cleave compile --json`.
    """

    def __init__(self, path: Path, report: dict[str, Any], scratch: Scratch | None) -> None:
        self.path = path
        self.report = report
        self._scratch = scratch

    @property
    def ok(self) -> bool:
        """False if the check was inconclusive."""
        return not doubts_in(self.report)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        status = self.report.get("verification", {}).get("status", "a pipeline")
        return f"<cleave.CompileResult {self.path}: {status}>"

    def save(self, path: PathLike) -> Path:
        """Writes the model with its weights, all or nothing. A name that ends in .xml gives OpenVINO IR."""
        if names_an_ir(path) and not names_an_ir(self.path):
            warn_about(execute("compile", "-o", output_path(path), "--", str(self.path)), stacklevel=2)
        else:
            _core.copy_model(str(self.path), output_path(path))
        return Path(path)

    def to_proto(self) -> "onnx.ModelProto":
        """With all its weights in memory. It needs the package onnx."""
        import onnx

        if names_an_ir(self.path) or self.path.is_dir():
            raise _core.UsageError(f"{self.path} is not one ONNX model")
        return onnx.load(self.path, format="protobuf")

    def to_ir(self) -> tuple[str, bytes]:
        """OpenVINO IR: the XML and the weights, for `openvino.Core().read_model`."""
        scratch = Scratch()
        xml = self.path if names_an_ir(self.path) else self.save(scratch.new_file("model.xml"))
        return xml.read_text(encoding="utf-8"), xml.with_suffix(".bin").read_bytes()


def execute(*words: str) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(_core.execute(words))
    return report
