"""Builds what is released, with a compiler and a C library that old systems can run.

    tools/package.py wheel [PLATFORM]      the wheel of cleave-ml
    tools/package.py kernels [PLATFORM]    the kernel library alone, as the wheel of cleave-kernels and as an archive
    tools/package.py compiler [PLATFORM]   prints what comes before "g++" in the path of the platform's compiler

The results go to build-wheel/dist, and their paths are printed. It runs on Linux x86-64, and cross-compiles the rest.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "cmake"))
import deps  # noqa: E402

DIST = ROOT / "build-wheel/dist"
TOOLS = Path(sys.executable).parent
# The libraries that are linked as they come, and that auditwheel copies into the wheel.
SHARED_LIBRARIES = ["libexif", "libjpeg-turbo", "libpng", "miniz", "pugixml", "snappy"]
# The minor version, which the wheels' tags promise.
OLDEST_GLIBC = 28
# The kernel library has code from these headers.
KERNEL_LICENCES = ["libabseil", "libhwy", "onnxruntime-cpp"]


@dataclass(frozen=True)
class Platform:
    system: str
    processor: str
    conda_name: str
    compiler: tuple[str, ...]
    triple: str
    wheel_tag: str


PLATFORMS = {
    "linux-x86_64": Platform(
        "Linux",
        "x86_64",
        "linux-64",
        ("gxx_impl_linux-64=12.4", "sysroot_linux-64=2.28"),
        "x86_64-conda-linux-gnu",
        "manylinux_2_28_x86_64",
    ),
    "linux-aarch64": Platform(
        "Linux",
        "aarch64",
        "linux-aarch64",
        ("gxx_impl_linux-aarch64=14.3", "sysroot_linux-aarch64=2.28"),
        "aarch64-conda-linux-gnu",
        "manylinux_2_28_aarch64",
    ),
    "windows-x86_64": Platform(
        "Windows", "x86_64", "win-64", ("gxx_impl_win-64=14.3",), "x86_64-w64-mingw32", "win_amd64"
    ),
}


def run(*command: object, **variables: str) -> None:
    environment = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}"} | variables
    subprocess.run(list(map(str, command)), check=True, env=environment, stdout=sys.stderr)


def version() -> str:
    (found,) = re.findall(r'kVersion = "([0-9.]+)"', (ROOT / "include/cleave/version.h").read_text())
    return str(found)


def tool_prefix(platform: Platform) -> str:
    """What comes before "g++" in the compiler's path."""
    return f"{deps.environment(platform.compiler)}/bin/{platform.triple}-"


def cmake_settings(platform: Platform) -> dict[str, str]:
    tools = tool_prefix(platform)
    settings = {
        "CMAKE_CXX_COMPILER": f"{tools}g++",
        "CMAKE_STRIP": f"{tools}strip",
        "Python_EXECUTABLE": sys.executable,
    }
    if platform.conda_name != "linux-64":
        settings |= {"CMAKE_SYSTEM_NAME": platform.system, "CMAKE_SYSTEM_PROCESSOR": platform.processor}
        # CMake must run this machine's Python, whose headers serve the stable ABI on the other too.
        settings |= {"CMAKE_CROSSCOMPILING_EMULATOR": "env"}
    return settings


def unpack_sources(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        run(TOOLS / "pip", "download", "--quiet", "--no-deps", "-r", ROOT / "cmake/sources.txt", "-d", downloads)
        for archive in Path(downloads).iterdir():
            with tarfile.open(archive) as contents:
                contents.extractall(folder, filter="data")
            name = archive.name.removesuffix(".tar.gz")
            (folder / name).rename(folder / name.rpartition("-")[0])


def shared_libraries(platform: Platform) -> Path:
    """A prefix with the releases that deps.txt names, whose headers the build uses."""
    lines = (ROOT / "cmake/deps.txt").read_text().splitlines()
    specs = [re.sub(r" \w+$", "", line) for line in lines if re.split("[ =]", line)[0] in SHARED_LIBRARIES]
    return deps.environment(alone=[*specs, "libzlib=1.3"], platform=platform.conda_name)


def build_wheel(name: str, libraries: Path | None) -> list[Path]:
    platform = PLATFORMS[name]
    if platform.system != "Linux":
        raise SystemExit(f"only the kernel library is built for {name}")
    prefix = libraries or shared_libraries(platform)
    sources = deps.cached_folder([(ROOT / "cmake/sources.txt").read_text()], unpack_sources)
    # Old systems lack this libstdc++. Each file has its own part of it, and shares no symbol of that or of Protobuf.
    linking = "-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections"
    # pugixml and Snappy use the system's, which the linker does not see. auditwheel checks what they need of it.
    linking += " -Wl,--allow-shlib-undefined"
    settings = cmake_settings(platform) | {
        "CLEAVE_SOURCES": str(sources),
        "CMAKE_C_COMPILER": f"{tool_prefix(platform)}gcc",
        "CMAKE_PREFIX_PATH": str(prefix),
        "CMAKE_CXX_FLAGS": "-ffunction-sections -fdata-sections",
        **{f"CMAKE_{kind}_LINKER_FLAGS": linking for kind in ("EXE", "SHARED", "MODULE")},
    }
    defines = [f"-Ccmake.define.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        command = ["wheel", ROOT, "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", scratch]
        options = [f"-Cbuild-dir=build-{name}", "-Cinstall.strip=true", *defines]
        run(TOOLS / "pip", *command, *options, _PYTHON_HOST_PLATFORM=f"linux-{platform.processor}")
        (plain,) = Path(scratch).iterdir()
        # auditwheel takes only this machine's tags by name. For another it finds the oldest that fits.
        tag = platform.wheel_tag if platform.conda_name == "linux-64" else "auto"
        repair = ["repair", "--only-plat", "--plat", tag, "--wheel-dir", Path(scratch, "repaired"), plain]
        run(TOOLS / "auditwheel", *repair, AUDITWHEEL_LD_LIBRARY_PATH=f"{prefix}/lib")
        (repaired,) = Path(scratch, "repaired").iterdir()
        if int(re.findall(r"manylinux_2_(\d+)", repaired.name)[0]) > OLDEST_GLIBC:
            raise SystemExit(f"{repaired.name} needs a newer glibc than 2.{OLDEST_GLIBC}")
        return [Path(shutil.copy(repaired, DIST))]


def compile_kernels(name: str) -> Path:
    platform = PLATFORMS[name]
    folder = ROOT / f"build-{name}-kernels"
    settings = cmake_settings(platform) | {
        "CLEAVE_ONLY_KERNELS": "ON",
        "CMAKE_CXX_FLAGS": "-ffunction-sections -fdata-sections",
        "CMAKE_SHARED_LINKER_FLAGS": "-Wl,--gc-sections -s",
    }
    defines = [f"-D{key}={value}" for key, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", folder, "-GNinja", "--log-level=WARNING", *defines)
    run("ninja", "-C", folder, "--quiet", "-j", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count()))
    return folder / ("bin/cleave_ops.dll" if platform.system == "Windows" else "lib/libcleave_ops.so")


def copy_licences(folder: Path) -> None:
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "LICENSE", folder)
    for package in KERNEL_LICENCES:
        (record,) = (deps.libraries() / "conda-meta").glob(f"{package}-[0-9]*.json")
        shutil.copytree(deps.CACHE / "pkgs" / record.stem / "info/licenses", folder / package)


def pack_kernels_wheel(library: Path, tag: str, scratch: Path) -> Path:
    name = f"cleave_kernels-{version()}"
    tree, record = scratch / name, scratch / name / f"{name}.dist-info"
    shutil.copytree(ROOT / "python/cleave_kernels", tree / "cleave_kernels", ignore=shutil.ignore_patterns("__py*"))
    shutil.copy(library, tree / "cleave_kernels")
    copy_licences(record / "licenses")
    (record / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{tag}\n")
    (record / "METADATA").write_text(
        f"Metadata-Version: 2.4\nName: cleave-kernels\nVersion: {version()}\nLicense-Expression: Apache-2.0\n"
        "Summary: The kernels that run models compiled by cleave, for ONNX Runtime\nRequires-Python: >=3.8\n"
    )
    run(TOOLS / "wheel", "pack", tree, "--dest-dir", DIST)
    return DIST / f"{name}-py3-none-{tag}.whl"


def build_kernels(name: str) -> list[Path]:
    library = compile_kernels(name)
    with tempfile.TemporaryDirectory() as scratch:
        stem = f"cleave-kernels-{version()}-{name}"
        copy_licences(Path(scratch, stem, "licences"))
        shutil.copy(library, Path(scratch, stem))
        kind = "zip" if PLATFORMS[name].system == "Windows" else "gztar"
        archive = shutil.make_archive(str(DIST / stem), kind, scratch, stem)
        return [pack_kernels_wheel(library, PLATFORMS[name].wheel_tag, Path(scratch)), Path(archive)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["wheel", "kernels", "compiler"])
    parser.add_argument("platform", nargs="?", default="linux-x86_64", choices=PLATFORMS)
    parser.add_argument("--libraries", type=Path, help=f"a prefix that has {', '.join(SHARED_LIBRARIES)}")
    arguments = parser.parse_args()
    DIST.mkdir(parents=True, exist_ok=True)
    if arguments.what == "wheel":
        print(*build_wheel(arguments.platform, arguments.libraries), sep="\n", flush=True)
    elif arguments.what == "kernels":
        print(*build_kernels(arguments.platform), sep="\n", flush=True)
    else:
        print(tool_prefix(PLATFORMS[arguments.platform]), flush=True)
    os._exit(0)  # As in deps.py.


if __name__ == "__main__":
    main()
