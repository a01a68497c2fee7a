"""Runs clang-tidy on the given C++ files, or on all. A file is skipped if nothing that it reads has changed since it
last passed."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = Path(sys.executable).parent / "clang-tidy"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cleave" / "tidy"
SETTINGS = [".clang-tidy", "cmake/deps.txt", "requirements-dev.txt"]
INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)


@cache
def includes_of(path: Path) -> list[Path]:
    folders = [path.parent, ROOT / "src", ROOT / "include"]
    # A generated header changes only with its source.
    names = [name.replace(".pb.h", ".proto") for name in INCLUDE.findall(path.read_text())]
    found = (folder / name for name in names for folder in folders)
    return [candidate for candidate in found if candidate.exists()]


def files_read_by(source: Path) -> list[Path]:
    files = [source]
    for path in files:
        files += [header for header in includes_of(path) if header not in files]
    return files


def clang_flags(command: str) -> list[str]:
    """The flags that decide what the code means. g++'s precompiled header and tuning are no use to clang."""
    words = iter(shlex.split(command))
    flags = []
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        # That one macro of nanobind's is a package's name, which clang-tidy would take for a subtraction.
        elif word.startswith(("-D", "-I", "-std=")) and not word.startswith("-DNB_BACKEND_PYPI"):
            flags.append(word)
    return flags


def sources_in(unit: Path) -> list[Path]:
    """Each file of a unity build is checked alone, which also shows that it has all its includes."""
    if unit.name.startswith("unity_"):
        return [Path(name).resolve() for name in INCLUDE.findall(unit.read_text())]
    return [unit] if unit.suffix == ".cc" and not unit.name.endswith(".pb.cc") else []


def passes(source: Path, flags: list[str]) -> bool:
    digest = hashlib.sha256(" ".join(flags).replace(str(ROOT), "").encode())
    for path in [*files_read_by(source), *(ROOT / name for name in SETTINGS)]:
        digest.update(path.read_bytes())
    stamp = PASSED / digest.hexdigest()
    if stamp.exists():
        return True
    command = [str(CLANG_TIDY), "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    flags = {}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        for source in sources_in(Path(entry["file"]).resolve()):
            if not wanted or source in wanted:
                flags[source] = clang_flags(entry["command"])
    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        failures = list(pool.map(passes, flags, flags.values())).count(False)
    print(f"clang-tidy: {failures} of {len(flags)} files have findings")
    return 1 if failures or not flags else 0


if __name__ == "__main__":
    sys.exit(main())
