"""Runs models on arrays."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from . import _core
from ._arrays import as_array
from ._cache import compiled
from ._files import Model, Scratch
from ._options import CompileOptions, SessionOptions, SourceOptions, check_names, words_of
from ._segments import TENSORFLOW, SegmentRunner, open_segment

if TYPE_CHECKING:
    import onnxruntime


def session_options(options: "onnxruntime.SessionOptions | None" = None) -> "onnxruntime.SessionOptions":
    """ONNX Runtime's session options, these or new ones, with cleave's kernels registered."""
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(_core.kernels_path())
    return options


def open_compiled(path: str, settings: Mapping[str, object], options: Mapping[str, object]) -> _core.Session:
    reading = {name: value for name, value in options.items() if name in SourceOptions.__annotations__}
    words = list(words_of({name: value for name, value in options.items() if name not in reading}))
    device = str(options.get("device", "cpu")).partition(":")[0]
    settings = {"target": device if device in ("cuda", "webgpu", "htp") else "cpu", **reading, **settings}
    cached = compiled(path, settings)
    try:
        return _core.Session(["run", *words, "--", str(cached)])
    except _core.UsageError:
        raise
    except _core.Error:
        return _core.Session(["run", *words, "--", str(compiled(path, settings, is_damaged=True))])


class Session:
    """A model or a manifest, loaded with cleave's kernels. Several threads may run it at once.

    `inputs` and `outputs` give each name's type, as in "f32[batch,3,224,224]". `load_libraries` lets a manifest's
    TensorFlow segments load the native code that it names. With `compile`, which may be the options for that, the
    model is first compiled and verified, unless the cache has the result already.
    """

    def __init__(
        self,
        model: Model,
        *,
        compile: bool | CompileOptions = False,
        load_libraries: bool = False,
        **options: Unpack[SessionOptions],
    ) -> None:
        check_names(options, SessionOptions)
        self._scratch = Scratch()
        path, words = self._scratch.path_of(model), list(words_of(options))
        manifest = _core.inspect_manifest(path)
        self._runner: _core.Session | SegmentRunner
        if compile is True or isinstance(compile, Mapping):
            self._runner = open_compiled(path, {} if compile is True else compile, options)
        elif manifest and any(segment.device == TENSORFLOW for segment in manifest.segments):
            segments = [open_segment(path, index, words, load_libraries) for index in range(len(manifest.segments))]
            self._runner = SegmentRunner(manifest, segments)
        else:
            self._runner = _core.Session(["run", *words, "--", path])
        self.inputs = self._runner.inputs()
        self.outputs = self._runner.outputs()

    def run(self, inputs: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """Takes NumPy arrays, or CPU tensors with DLPack. It copies only what is strided or of another type."""
        return self._runner.run({name: as_array(value) for name, value in inputs.items()})
