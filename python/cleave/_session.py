"""Runs models on arrays."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from . import _core
from ._arrays import as_array
from ._files import Model, Scratch
from ._options import SessionOptions, check_names, words_of
from ._segments import TENSORFLOW, SegmentRunner, open_segment


class Session:
    """A model or a manifest, loaded with cleave's kernels. Several threads may run it at once.

    `inputs` and `outputs` give each name's type, as in "f32[batch,3,224,224]". `load_libraries` lets a manifest's
    TensorFlow segments load the native code that it names.
    """

    def __init__(self, model: Model, *, load_libraries: bool = False, **options: Unpack[SessionOptions]) -> None:
        check_names(options, SessionOptions)
        self._scratch = Scratch()
        path, words = self._scratch.path_of(model), list(words_of(options))
        manifest = _core.inspect_manifest(path)
        self._runner: _core.Session | SegmentRunner
        if manifest and any(segment.device == TENSORFLOW for segment in manifest.segments):
            segments = [open_segment(path, index, words, load_libraries) for index in range(len(manifest.segments))]
            self._runner = SegmentRunner(manifest, segments)
        else:
            self._runner = _core.Session(["run", *words, "--", path])
        self.inputs = self._runner.inputs()
        self.outputs = self._runner.outputs()

    def run(self, inputs: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """Takes NumPy arrays, or CPU tensors with DLPack. It copies only what is strided or of another type."""
        return self._runner.run({name: as_array(value) for name, value in inputs.items()})
