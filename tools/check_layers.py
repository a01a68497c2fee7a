"""Checks that each folder includes only what docs/architecture.md allows it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include ["<]([^">]+)[">]', re.MULTILINE)

# A folder of src/ may include itself and those before it.
LAYERS = (
    "abi base tensor sym kernels ir ops analysis text rewrite rules passes aten partition formats runtime oplib "
    "quantise targets verify compiler api testing"
)
# The kernel library links none of the others, and none of them links it. They share only the headers of abi.
SELF_CONTAINED = {"kernels": {"abi", "kernels"}, "oplib": {"abi", "kernels", "oplib"}}
# Third-party headers, and the only folders that may include them.
CONFINED = {
    "onnx/": {"formats"},
    "google/protobuf/": {"formats"},
    "onnxruntime_": {"runtime", "oplib"},
    "hwy/": {"kernels"},
    "miniz/": {"base"},
}
# The operating system's headers. The kernel library links nothing of base, so it makes its own few calls.
SYSTEM_HEADERS = re.compile(r"sys/.*|(dlfcn|fcntl|glob|link|malloc|poll|pthread|sched|spawn|unistd)\.h")
SYSTEM_FOLDERS = ("src/base/os", "src/kernels")


def layer_of(parts: tuple[str, ...]) -> str:
    """`parts` is a path under src/. An operator's folder has a file for each layer, and its name says which."""
    if parts[0] != "operators":
        return parts[0]
    name = parts[-1]
    if name.endswith(("kernel.h", "kernel.cc")):
        return "kernels"
    return {"adapter": "oplib", "definition": "ops", "rules": "targets"}.get(Path(name).stem, "abi")


def fault_in(path: Path, header: str) -> str | None:
    """`path` is relative to the root."""
    layers = LAYERS.split()
    wanted = layer_of(tuple(header.split("/")))
    if path.parts[0] != "src":
        is_internal = wanted in layers or header.startswith(tuple(CONFINED))
        return "only the public headers are allowed here" if is_internal else None

    folder = layer_of(path.parts[1:])
    if folder not in layers:
        return f"src/{folder} is not a known layer"
    if path.name.endswith(("_test.cc", "_bench.cc")) or folder == "testing":
        return None
    if SYSTEM_HEADERS.fullmatch(header) and not any(map(path.is_relative_to, SYSTEM_FOLDERS)):
        return "calls to the operating system belong in src/base/os"
    for prefix, folders in CONFINED.items():
        if header.startswith(prefix) and folder not in folders:
            return f"it belongs in {' or '.join(sorted(folders))}"
    if wanted not in layers:
        return None
    allowed = SELF_CONTAINED.get(folder, set(layers[: layers.index(folder) + 1]) - SELF_CONTAINED.keys())
    if wanted not in allowed:
        return f"{folder} may not include {wanted}"
    if folder == wanted == "formats" and header.split("/")[1] not in (path.parts[2], "common"):
        return "one format may not include another"
    return None


def faults() -> Iterator[str]:
    for top in ("src", "cli", "include", "python"):
        for path in sorted([*(ROOT / top).rglob("*.h"), *(ROOT / top).rglob("*.cc")]):
            for header in INCLUDE.findall(path.read_text()):
                if fault := fault_in(path.relative_to(ROOT), header):
                    yield f"{path.relative_to(ROOT)} includes {header}: {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
