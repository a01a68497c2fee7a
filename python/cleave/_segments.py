"""Runs a manifest's segments one by one from Python: for TensorFlow's, and for Ray."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from . import _core

Arrays = Mapping[str, Any]
RunSegment = Callable[[Arrays], Arrays]
Held = TypeVar("Held")

TENSORFLOW = "tensorflow"


class TensorFlowSegment:
    """A GraphDef, run by the user's own TensorFlow."""

    def __init__(self, segment: _core.SegmentInfo, trusts_libraries: bool) -> None:
        try:
            import tensorflow
        except ImportError as missing:
            raise _core.Error(f"{segment.file} runs in TensorFlow, which is not installed") from missing
        if segment.libraries and not trusts_libraries:
            raise _core.Error(
                f"the manifest asks to load native code, {segment.libraries}; if you trust it, pass load_libraries=True"
            )
        for library in segment.libraries:
            tensorflow.load_op_library(library)
        graph = tensorflow.Graph()
        with graph.as_default():
            definition = tensorflow.compat.v1.GraphDef.FromString(Path(segment.file).read_bytes())
            tensorflow.import_graph_def(definition, name="")
        self._session = tensorflow.compat.v1.Session(graph=graph)
        self._fetches = {name: f"{name}:0" for name in segment.outputs}
        self._failure = (tensorflow.errors.OpError, ValueError)

    def __call__(self, inputs: Arrays) -> Arrays:
        try:
            results = self._session.run(self._fetches, {f"{name}:0": np.asarray(x) for name, x in inputs.items()})
        except self._failure as failure:
            raise _core.Error(f"TensorFlow failed: {failure}") from failure
        return {name: np.asarray(x) for name, x in results.items()}


def open_segment(manifest: str, index: int, words: Sequence[str], trusts_libraries: bool) -> RunSegment:
    info = _core.inspect_manifest(manifest)
    assert info is not None
    if info.segments[index].device == TENSORFLOW:
        return TensorFlowSegment(info.segments[index], trusts_libraries)
    return _core.Session(["run", *words, "--", manifest], index).run


def select(pool: Mapping[str, Held], names: Iterable[str]) -> dict[str, Held]:
    return {name: pool[name] for name in names}


def check_inputs(manifest: _core.ManifestInfo, inputs: Arrays) -> None:
    if inputs.keys() != manifest.inputs.keys():
        raise _core.Error(f"the inputs are {sorted(manifest.inputs)}, but the call has {sorted(inputs)}")


class SegmentRunner:
    """Has the methods of _core.Session."""

    def __init__(self, manifest: _core.ManifestInfo, segments: Sequence[RunSegment]) -> None:
        self._manifest = manifest
        self._segments = segments

    def inputs(self) -> dict[str, str]:
        return self._manifest.inputs

    def outputs(self) -> dict[str, str]:
        return self._manifest.outputs

    def run(self, inputs: Arrays) -> dict[str, Any]:
        check_inputs(self._manifest, inputs)
        pool, segments = dict(inputs), self._manifest.segments
        for index, (segment, run) in enumerate(zip(segments, self._segments, strict=True)):
            pool.update(run(select(pool, segment.inputs)))
            needed = {*self._manifest.outputs, *(name for later in segments[index + 1 :] for name in later.inputs)}
            pool = select(pool, needed & pool.keys())
        return select(pool, self._manifest.outputs)
