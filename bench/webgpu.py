"""Races a source against cleave's result on ONNX Runtime's WebGPU provider, on whatever adapter there is.

    ./dev bench webgpu                         two small models, on the GPU or else on the software driver
    ./dev bench webgpu sd15-unet sd15-vae      for a GPU; they need 12 GB of disk for a while
    ./dev bench webgpu model.onnx --data inputs.npz
    ./dev bench webgpu --pack race.tar.gz      all that another machine needs: unpack it, and run `python3 webgpu.py`

The named models are built here, from random weights. Nothing is downloaded, and Python needs no packages.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from plain_diffusion import unet, vae_decoder
from plain_onnx import FLOAT, FLOAT16

HERE = Path(__file__).resolve().parent
MODELS: dict[str, Callable[[Path, int], Path]] = {
    "small-unet": partial(unet, widths=[64, 128], depth=1, side=16, context_width=64),
    "small-vae": partial(vae_decoder, widths=[64, 128], depth=1, side=8),
    "sd15-unet": partial(unet, widths=[320, 640, 1280, 1280], depth=2, side=64, context_width=768),
    "sd15-vae": partial(vae_decoder, widths=[128, 256, 512, 512], depth=2, side=64),
}
# The variable, the Python package, and the library inside it.
LIBRARIES = [
    ("CLEAVE_ORT_LIB", "onnxruntime", "libonnxruntime.so.*"),
    ("CLEAVE_WEBGPU_LIB", "onnxruntime_ep_webgpu", "libonnxruntime_providers_webgpu.so"),
]
# These launch no kernel.
VIEWS = {"Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze"}


def find_libraries() -> None:
    """Those of an unpacked archive, or else those of this Python."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    is_unpacked = (HERE / "bin/cleave").exists()
    if is_unpacked:
        os.environ["CLEAVE"] = str(HERE / "bin/cleave")
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(HERE / "lib"), os.getenv("LD_LIBRARY_PATH")]))
    for variable, package, pattern in LIBRARIES:
        spec = None if is_unpacked else importlib.util.find_spec(package)
        folder = Path(spec.origin).parent if spec and spec.origin else HERE
        for library in folder.rglob(pattern):
            os.environ.setdefault(variable, str(library))


def pack(archive: Path) -> None:
    program = os.environ["CLEAVE"]
    linked = map(Path, re.findall(r"=> (\S+)", subprocess.check_output(["ldd", program], text=True)))
    ours = [library for library in linked if library.parts[1] not in ("lib", "lib64", "usr")]
    with tarfile.open(archive, "w:gz", dereference=True) as files:
        files.add(program, "bin/cleave")
        for library in [*ours, *(Path(os.environ[variable]) for variable, _, _ in LIBRARIES)]:
            files.add(library, f"lib/{library.name}")
        for script in ("webgpu.py", "plain_diffusion.py", "plain_onnx.py"):
            files.add(HERE / script, script)
    print(f"wrote {archive}: {archive.stat().st_size / 1e6:.0f} MB")


def cleave(*words: object) -> Any:
    command = [os.environ.get("CLEAVE", "cleave"), *map(str, words), "--json"]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if not child.stdout:
        sys.exit(child.stderr)
    return json.loads(child.stdout)


def count_kernels(operators: list[dict[str, Any]]) -> tuple[int, int]:
    """The kernels that the GPU launches, and the copies from it to the host."""
    on_the_gpu = {row["name"]: row["count"] for row in operators if not row["name"].endswith("on the CPU")}
    copies = on_the_gpu.get("MemcpyToHost", 0)
    return sum(count for name, count in on_the_gpu.items() if name not in VIEWS and "Memcpy" not in name), copies


def race(name: str, data: list[str], seconds: float, scratch: Path) -> None:
    if name in MODELS:
        source = MODELS[name](scratch / "source.onnx", FLOAT)
        sources = {"fp32": source, "fp16": MODELS[name](scratch / "source16.onnx", FLOAT16)}
    else:
        source = Path(name)
        sources = {"fp32": source}

    def measure(model: Path, label: str, rival_ms: float | None = None) -> float:
        options = ("--device", "webgpu", *data)
        (timing,) = cleave("bench", model, *options, "--seconds", seconds)["models"]
        outputs = cleave("compare", source, model, *options, "--tolerance", 1)["outputs"]
        error = max((output["relative_l2"] for output in outputs), default=None)
        kernels, copies = count_kernels(timing["operators"])
        milliseconds = float(timing["median_ms"])
        ratio = f"{rival_ms / milliseconds:.2f}" if rival_ms else ""
        shown_error = "wrong" if error is None else f"{error:.1e}"
        print(f"| {name} | {label} | {milliseconds:.1f} | {ratio} | {kernels} | {copies} | {shown_error} |", flush=True)
        return milliseconds

    for precision in ("fp32", "fp16"):
        rival_ms = measure(sources[precision], f"source, {precision}") if precision in sources else None
        result = scratch / f"{precision}.onnx"
        calibration = data if precision == "fp16" else []
        cleave(
            "compile", source, "-o", result, "--target=webgpu", f"--precision={precision}", "--no-verify", *calibration
        )
        measure(result, f"cleave, {precision}", rival_ms)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench webgpu", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["small-unet", "small-vae"], help=f"{', '.join(MODELS)}, or files")
    parser.add_argument("--data", help="the inputs of a file")
    parser.add_argument("--seconds", type=float, default=3, help="how long each is timed")
    parser.add_argument("--pack", type=Path, metavar="ARCHIVE")
    arguments = parser.parse_args()
    find_libraries()
    if arguments.pack:
        pack(arguments.pack)
        return
    if os.getenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"):
        print("The adapter may be a software one, whose times say nothing about a GPU's.\n")
    print("| model | file | ms | times as fast | kernels | copies to the host | error |\n" + "|---" * 7 + "|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            race(name, ["--data", arguments.data] if arguments.data else [], arguments.seconds, Path(scratch))


if __name__ == "__main__":
    main()
