"""Installs the C++ libraries of deps.txt into a cache folder, without root, and prints that folder."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from pathlib import Path

# Only the headers are used, so its dependencies are skipped. Later releases serve the same C API.
ONNXRUNTIME_HEADERS = "onnxruntime-cpp ==1.24.2 *_cpu"


async def fetch(specs: list[str], cache: Path, prefix: Path) -> None:
    from rattler import Gateway, Platform, VirtualPackage, install, solve

    gateway = Gateway(cache_dir=cache / "index")
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=gateway,
        virtual_packages=VirtualPackage.detect(),
    )
    headers = await gateway.query(["conda-forge"], [Platform.current()], [ONNXRUNTIME_HEADERS], recursive=False)
    await install([*records, headers[0][0]], prefix, cache_dir=cache / "pkgs", show_progress=False)


def main() -> None:
    lines = Path(__file__).with_name("deps.txt").read_text().splitlines()
    specs = [line for line in lines if line and not line.startswith("#")]
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cleave"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / hashlib.sha256("\n".join([*specs, ONNXRUNTIME_HEADERS]).encode()).hexdigest()[:16]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = prefix / "complete"
        if not stamp.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(fetch(specs, cache, prefix))
            stamp.touch()
    print(prefix, flush=True)
    os._exit(0)  # rattler's worker threads can crash the interpreter's shutdown.


if __name__ == "__main__":
    main()
