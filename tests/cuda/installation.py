"""Installs a release of onnxruntime-gpu into the cache, with mock.cc where pip would put NVIDIA's libraries."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

# The oldest that cleave runs on, and the newest.
RELEASES = ("1.27.0", "1.32.0")
# Only its headers are used.
CUDA_RUNTIME = "nvidia-cuda-runtime==13.5.76"
MOCK = Path(__file__).with_name("mock.cc")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cleave" / "cuda-mock"
LIBRARIES = {
    "driver": ["libcuda.so.1"],
    "nvidia/cudnn/lib": ["libcudnn.so.9"],
    "nvidia/cu13/lib": [
        "libcublas.so.13",
        "libcublasLt.so.13",
        "libcudart.so.13",
        "libcufft.so.12",
        "libcurand.so.10",
        "libnvrtc.so.13",
    ],
}


@dataclass(frozen=True)
class Installation:
    release: str
    packages: Path

    @property
    def library(self) -> Path:
        return self.packages / "onnxruntime" / "capi" / f"libonnxruntime.so.{self.release}"

    def environment_for_cleave(self) -> dict[str, str]:
        """The loader knows only the driver, as on a machine where pip has installed the rest."""
        return {**os.environ, "CLEAVE_ORT_LIB": str(self.library), "LD_LIBRARY_PATH": str(self.packages / "driver")}

    def environment_for_python(self) -> dict[str, str]:
        folders = os.pathsep.join(str(self.packages / folder) for folder in LIBRARIES)
        return {**os.environ, "PYTHONPATH": str(self.packages), "LD_LIBRARY_PATH": folders}


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def functions_wanted_by(provider: Path) -> set[str]:
    """Those that it links, and those that it looks up by name."""
    linked = re.findall(r" U (_*(?:cu|nvrtc)\w+)", output_of("nm", "--dynamic", "--undefined-only", provider))
    named = re.findall(rb"\0((?:cu|cudnn|nvrtc)[A-Z]\w*)(?=\0)", provider.read_bytes())
    return {*linked, *(name.decode() for name in named)}


def build_mock(packages: Path, scratch: Path) -> None:
    headers = packages / "nvidia" / "cu13" / "include"
    (version,) = re.findall(r"#define CUDART_VERSION\s+(\d+)", (headers / "cuda_runtime_api.h").read_text())
    # The headers want this one of the compiler's, for the few macros that mock.cc defines.
    (scratch / "crt").mkdir()
    (scratch / "crt" / "host_defines.h").touch()
    mock, stubs = scratch / "mock.o", scratch / "stubs.o"
    output_of("g++", "-fPIC", f"-DMOCK_CUDA_VERSION={version}", f"-I{scratch}", f"-I{headers}", "-c", MOCK, "-o", mock)

    wanted = functions_wanted_by(packages / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so")
    missing = wanted - set(output_of("nm", "--defined-only", mock).split())
    (scratch / "stubs.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in sorted(missing)))
    output_of("gcc", "-fPIC", "-c", scratch / "stubs.c", "-o", stubs)

    versions = scratch / "versions.ld"
    for folder, names in LIBRARIES.items():
        (packages / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            # The provider asks for each symbol at a version that has its library's name.
            versions.write_text(f"{name} {{ global: *; }};")
            linking = [f"-Wl,-soname,{name}", f"-Wl,--version-script={versions}"]
            output_of("g++", "-shared", mock, stubs, *linking, "-o", packages / folder / name)


def install(release: str) -> Installation:
    """Does nothing if an earlier call has installed the same."""
    recipe = hashlib.sha256(MOCK.read_bytes() + Path(__file__).read_bytes() + sys.version.encode()).hexdigest()[:12]
    packages = CACHE / f"{release}-{recipe}"
    if not packages.exists():
        for outdated in CACHE.glob(f"{release}-*"):
            shutil.rmtree(outdated)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            staged = Path(scratch) / "packages"
            options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile", "--target", staged]
            output_of(sys.executable, "-m", "pip", "install", *options, f"onnxruntime-gpu=={release}", CUDA_RUNTIME)
            build_mock(staged, Path(scratch))
            staged.rename(packages)
    return Installation(release, packages)
