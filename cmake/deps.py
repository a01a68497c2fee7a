"""Installs the C++ libraries of deps.txt into a cache folder, without root, and prints that folder."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cleave"
# Only the headers are used, so its dependencies are skipped. Later releases serve the same C API.
ONNXRUNTIME_HEADERS = "onnxruntime-cpp ==1.24.2 *_cpu"


def cached_folder(key: Sequence[str], fill: Callable[[Path], None]) -> Path:
    """The folder for this key, which `fill` makes unless an earlier call has done so to the end."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / hashlib.sha256("\n".join(key).encode()).hexdigest()[:16]
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = folder / "complete"
        if not stamp.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            stamp.touch()
    return folder


async def fetch(prefix: Path, solved: Sequence[str], alone: Sequence[str], platform: str) -> None:
    from rattler import Gateway, Platform, VirtualPackage, install, solve

    gateway = Gateway(cache_dir=CACHE / "index")
    records = await solve(["conda-forge"], solved, gateway=gateway, virtual_packages=VirtualPackage.detect())
    for spec in alone:
        subdir = Platform(platform) if platform else Platform.current()  # type: ignore[arg-type]
        found = (await gateway.query(["conda-forge"], [subdir], [spec], recursive=False))[0]
        if not found:
            raise SystemExit(f"conda-forge has no {spec} for {subdir}")
        records.append(max(found, key=lambda record: (record.version, record.build_number)))
    await install(records, prefix, cache_dir=CACHE / "pkgs", show_progress=False)


def environment(solved: Sequence[str] = (), alone: Sequence[str] = (), platform: str = "") -> Path:
    """A prefix with these packages. Those that come `alone` bring no others, and may be for another platform."""
    key = [*solved, *alone, *filter(None, [platform])]
    return cached_folder(key, lambda prefix: asyncio.run(fetch(prefix, solved, alone, platform)))


def libraries() -> Path:
    lines = Path(__file__).with_name("deps.txt").read_text().splitlines()
    return environment([line for line in lines if line and not line.startswith("#")], [ONNXRUNTIME_HEADERS])


if __name__ == "__main__":
    print(libraries(), flush=True)
    os._exit(0)  # rattler's worker threads can crash the interpreter's shutdown.
