"""Runs a split model's segments as Ray actors, with several requests in flight."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from typing_extensions import Unpack

from . import _core
from ._arrays import as_array
from ._options import PathLike, SessionOptions, check_names, words_of
from ._segments import Arrays, check_inputs, open_segment, select


class SegmentActor:
    def __init__(self, manifest: str, index: int, words: Sequence[str], trusts_libraries: bool) -> None:
        self._arguments = (manifest, index, words, trusts_libraries)
        self._run: Callable[[Arrays], Arrays] | None = None

    def load(self) -> Callable[[Arrays], Arrays]:
        """Not in the constructor, whose errors Ray reports as the actor's death."""
        self._run = self._run or open_segment(*self._arguments)
        return self._run

    def start(self) -> int:
        self.load()
        return os.getpid()

    def run(self, input_names: Sequence[str], output_names: Sequence[str], *arrays: Any) -> Any:
        results = self.load()(dict(zip(input_names, arrays, strict=True)))
        return results[output_names[0]] if len(output_names) == 1 else [results[name] for name in output_names]


def fetch(references: list[Any]) -> list[Any]:
    try:
        values: list[Any] = ray.get(references)
        return values
    except ray.exceptions.RayTaskError as failure:
        cause: BaseException = failure
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        raise _core.Error(str(cause)) from failure
    except ray.exceptions.RayError as failure:
        raise _core.Error(f"a segment's worker was lost: {failure}") from failure


class OnceCache:
    """Keeps the results of the `once` segments, as references, for as long as their inputs stay the same."""

    def __init__(self, manifest: _core.ManifestInfo) -> None:
        self._constant_names = {name for segment in manifest.segments if segment.once for name in segment.inputs}
        self._constants: dict[str, tuple[object, Any]] = {}
        self._results: dict[int, tuple[list[Any], list[Any]]] = {}

    def put(self, name: str, array: NDArray[Any]) -> Any:
        """A constant input that has not changed gets its earlier reference, and so is not sent again."""
        if name not in self._constant_names:
            return ray.put(array)
        # A copy, since the caller may change the array in place.
        contents = (array.dtype, array.shape, array.tolist() if array.dtype.hasobject else array.tobytes())
        known = self._constants.get(name)
        if known is None or known[0] != contents:
            known = self._constants[name] = (contents, ray.put(array))
        return known[1]

    def results(self, index: int, arguments: list[Any], start: Callable[[], list[Any]]) -> list[Any]:
        known = self._results.get(index)
        if known is None or known[0] != arguments:
            known = self._results[index] = (arguments, start())
        return known[1]

    def clear(self) -> None:
        self._constants.clear()
        self._results.clear()


def start_segment(actor: Any, segment: _core.SegmentInfo, arguments: list[Any]) -> list[Any]:
    results = actor.run.options(num_returns=len(segment.outputs)).remote(segment.inputs, segment.outputs, *arguments)
    return list(results) if len(segment.outputs) > 1 else [results]


class Pipeline:
    """The manifest and its files must be at the same path on every node.

    A worker that dies is started again and its requests are repeated, `retries` times. `actor_options` gives Ray's
    options for a segment, from its index and its device.
    """

    def __init__(
        self,
        manifest: PathLike,
        in_flight: int | None = None,
        retries: int = 2,
        actor_options: Callable[[int, str], Mapping[str, Any]] | None = None,
        *,
        load_libraries: bool = False,
        **options: Unpack[SessionOptions],
    ) -> None:
        check_names(options, SessionOptions)
        path = str(Path(manifest).absolute())
        info = _core.inspect_manifest(path)
        if info is None:
            raise _core.Error(f"{manifest} is not a manifest; make one with cleave.split")
        if in_flight is not None and in_flight < 1:
            raise _core.UsageError("in_flight must be at least 1")
        self._manifest = info
        self._once = OnceCache(info)
        self._in_flight = in_flight or len(info.segments) + 1
        self.inputs, self.outputs = info.inputs, info.outputs

        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init(include_dashboard=False)
        self._actors: list[Any] = []
        for index, segment in enumerate(info.segments):
            settings = {"max_restarts": retries, "max_task_retries": retries}
            settings.update(actor_options(index, segment.device) if actor_options else {})
            actor: Any = ray.remote(**settings)(SegmentActor)
            self._actors.append(actor.remote(path, index, list(words_of(options)), load_libraries))
        try:
            self.worker_pids()
        except BaseException:
            self.close()
            raise

    def worker_pids(self) -> list[int]:
        """One for each segment. It waits until all have loaded."""
        return fetch([actor.start.remote() for actor in self._actors])

    def _submit(self, inputs: Mapping[str, object]) -> list[Any]:
        """Tensors go from actor to actor by reference, and Ray frees each after its last reader."""
        if not self._actors:
            raise _core.UsageError("the pipeline is closed")
        check_inputs(self._manifest, inputs)
        pool = {name: self._once.put(name, np.asarray(as_array(value))) for name, value in inputs.items()}
        for index, (segment, actor) in enumerate(zip(self._manifest.segments, self._actors, strict=True)):
            arguments = [pool[name] for name in segment.inputs]
            start = partial(start_segment, actor, segment, arguments)
            results = self._once.results(index, arguments, start) if segment.once else start()
            pool.update(zip(segment.outputs, results, strict=True))
        return list(select(pool, self.outputs).values())

    def _collect(self, references: list[Any]) -> dict[str, Any]:
        try:
            return dict(zip(self.outputs, fetch(references), strict=True))
        except _core.Error:
            # A kept reference may stand for the failure.
            self._once.clear()
            raise

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """The results are read-only views of Ray's object store."""
        return self._collect(self._submit(inputs))

    def map(self, feeds: Iterable[Mapping[str, object]]) -> Iterator[dict[str, Any]]:
        """Gives the results in order, while later requests are already in the earlier segments."""
        waiting: deque[list[Any]] = deque()
        for feed in feeds:
            waiting.append(self._submit(feed))
            if len(waiting) == self._in_flight:
                yield self._collect(waiting.popleft())
        while waiting:
            yield self._collect(waiting.popleft())

    def close(self) -> None:
        self._once.clear()
        while self._actors:
            ray.kill(self._actors.pop())

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
