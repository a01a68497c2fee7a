"""Runs models on arrays."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from . import _core
from ._arrays import as_array
from ._files import Model, Scratch
from ._options import SessionOptions, check_names, words_of


class Session:
    """A model or a manifest, loaded with cleave's kernels. Several threads may run it at once.

    `inputs` and `outputs` give each name's type, as in "f32[batch,3,224,224]".
    """

    def __init__(self, model: Model, **options: Unpack[SessionOptions]) -> None:
        check_names(options, SessionOptions)
        self._scratch = Scratch()
        self._runner = _core.Session(["run", *words_of(options), "--", self._scratch.path_of(model)])
        self.inputs = self._runner.inputs()
        self.outputs = self._runner.outputs()

    def run(self, inputs: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """Takes NumPy arrays, or CPU tensors with DLPack. It copies only what is strided or of another type."""
        return self._runner.run({name: as_array(value) for name, value in inputs.items()})
