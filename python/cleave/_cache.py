"""Keeps compiled models by the contents of all that went into them."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import _core
from ._files import Scratch
from ._options import CompileOptions, SourceOptions, check_names, values_of, words_of
from ._result import execute, warn_about

# The options whose values are files, and those that write one, which a cached result would not do.
READ = ("data", "expect", "define", "collapse")
WRITTEN = ("report", "save_params", "copy_kernels")


def cache_folder() -> Path:
    if chosen := os.environ.get("CLEAVE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleave" / "models"


def digest_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def digests_under(path: str) -> Iterator[str]:
    """For a file, a folder of samples, or a list such as NAME=FILE,NAME=FILE."""
    if Path(path).is_dir():
        yield from (digest_of(file) for file in sorted(Path(path).rglob("*")) if file.is_file())
    elif Path(path).is_file():
        yield digest_of(Path(path))
    elif "=" in path:
        for name, _, file in (entry.partition("=") for entry in path.split(",")):
            yield from (name, *digests_under(file))


def key_of(sources: list[str], options: Mapping[str, object]) -> str:
    # The compiler counts by its contents too, since a build may differ from a release of the same number.
    compiler = Path(_core.kernels_path()).with_name("libcleave.so")
    files = [digest_of(file) for file in [compiler, *map(Path, sources)]]
    read = {
        name: [list(digests_under(path)) for path in values_of(options[name])] for name in READ if options.get(name)
    }
    rest = list(words_of({name: options[name] for name in sorted(options) if name not in READ}))
    return hashlib.sha256(json.dumps([files, read, rest]).encode()).hexdigest()[:32]


def compiled(model: str, options: Mapping[str, object], is_damaged: bool = False) -> Path:
    """The model's file in the cache. It is compiled and verified first, unless it is there and not damaged."""
    check_names(options, CompileOptions)
    if written := [name for name in WRITTEN if options.get(name)]:
        raise _core.UsageError(f"a cached model cannot have the option {written[0]}; use cleave.compile")
    scratch = Scratch()
    options = scratch.with_arrays_in_files(options)
    reading = {name: value for name, value in options.items() if name in SourceOptions.__annotations__}
    sources = _core.files_of(["compile", *words_of(reading), "--", model])
    entry = cache_folder() / key_of(sources, options)
    name = "model.xml" if options.get("target") == "openvino" else "model.onnx"
    if is_damaged or not (entry / "report.json").exists():
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=entry.parent) as staging:
            fresh = Path(staging, "entry")
            # Of a folder, only its one model is wanted.
            source = sources[0] if sources[0].lower().endswith(".onnx") else model
            report = execute("compile", "-o", str(fresh / name), *words_of(options), "--", source)
            if key_of(sources, options) != entry.name:
                raise _core.Error(f"{model} or its data changed while it was being compiled")
            (fresh / "report.json").write_text(json.dumps(report))
            if is_damaged or not (entry / "report.json").exists():
                shutil.rmtree(entry, ignore_errors=True)
            try:
                fresh.rename(entry)
            except OSError:
                # Another process may have put the same result there meanwhile.
                if not (entry / "report.json").exists():
                    raise
    warn_about(json.loads((entry / "report.json").read_bytes()), stacklevel=3)
    return entry / name
