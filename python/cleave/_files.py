"""Puts models and arrays that are in memory into files, which is how the library reads them."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import onnx
    import torch

Model: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | torch.export.ExportedProgram"


def is_instance_of(value: object, module: str, name: str) -> bool:
    """Imports nothing: whoever made the value has imported its module."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def save_proto(model: Any, path: Path) -> None:
    import onnx
    from google.protobuf.message import EncodeError

    try:
        path.write_bytes(model.SerializeToString())
    except (EncodeError, ValueError):  # It is over 2 GB. Saving moves the weights out, so save a copy.
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        onnx.save(copy, path, save_as_external_data=True, location=path.name + ".data")


def remove_if_owner(folder: Path, owner: int) -> None:
    """A forked child inherits its parent's objects, but not their files."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="cleave-"))
        weakref.finalize(self, remove_if_owner, self._folder, os.getpid())

    def new_file(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder)) / name

    def path_of(self, model: Model) -> str:
        if isinstance(model, str | os.PathLike):
            return os.fspath(model)
        path = self.new_file("model.onnx")
        if isinstance(model, bytes | bytearray | memoryview):
            path.write_bytes(model)
        elif is_instance_of(model, "onnx", "ModelProto"):
            save_proto(model, path)
        elif is_instance_of(model, "torch.export", "ExportedProgram"):
            path = path.with_suffix(".pt2")
            sys.modules["torch.export"].save(model, path)
        else:
            advice = "; pass it through torch.export.export" if is_instance_of(model, "torch.nn", "Module") else ""
            kinds = "a path, bytes, an onnx.ModelProto or a torch.export.ExportedProgram"
            raise TypeError(f"a model is {kinds}, not a {type(model).__name__}{advice}")
        return str(path)

    def with_arrays_in_files(self, options: Mapping[str, object]) -> dict[str, object]:
        result = dict(options)
        for name in ("data", "expect"):
            if isinstance(arrays := options.get(name), Mapping):
                result[name] = path = self.new_file(f"{name}.npz")
                save_arrays(arrays, path)
        samples = options.get("data")
        if isinstance(samples, Iterable) and not isinstance(samples, str | bytes | Mapping):
            result["data"] = self.folder_of([samples] if hasattr(samples, "shape") else samples)
        return result

    def folder_of(self, samples: Iterable[object]) -> Path:
        """Holds one sample at a time, so a generator may give any number."""
        folder = self.new_file("samples")
        folder.mkdir()
        for index, sample in enumerate(samples):
            path = folder / f"{index:08}"
            if isinstance(sample, str | os.PathLike):
                path.with_suffix(Path(sample).suffix).symlink_to(Path(sample).resolve(strict=True))
            else:
                save_arrays(sample if isinstance(sample, Mapping) else {"arr_0": sample}, path.with_suffix(".npz"))
        return folder


def save_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    """np.savez would take an array named "file" for its own argument."""
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            plain = np.asarray(array.detach() if hasattr(array, "detach") else array)
            # ONNX Runtime and pandas keep strings as objects.
            if plain.dtype == object and all(isinstance(element, str) for element in plain.flat):
                plain = plain.astype(str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)
