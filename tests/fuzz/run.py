"""Fuzzes cleave's parsers under AddressSanitizer and UBSan, with corpora grown from the tests' own files.

    ./dev fuzz [PARSER...] [--seconds 600]

It needs libFuzzer's archive, as from Debian's libclang-rt-14-dev. Corpora and findings stay in build-fuzz/fuzzing.
To see a finding again, run `../../bin/fuzzer FILE` in its parser's folder there.

With --replay BUILD it only tries a few seeds, and the same damaged copies of them on every run. `./dev test address`
does that.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path.append(str(TESTS))

import numpy as np  # noqa: E402
import onnx  # noqa: E402
from onnx.backend.test.case.node import collect_testcases  # noqa: E402
from PIL import Image  # noqa: E402
from random_graphs.generator import generate  # noqa: E402
from support import ROOT, make_model, noise, save  # noqa: E402

BUILD = ROOT / "build-fuzz"
LARGEST_SEED = 60_000
MOST_CASES = 256
REPLAYED_SEEDS = 10
REPLAYED_INPUTS = 200


def unpacked(framework):
    zipfile.ZipFile(TESTS / "fixtures" / f"{framework}.zip").extractall(framework)
    return Path(framework)


def whole(parser, model, part=None):
    return parser, model, part or model, Path(part or model).read_bytes()


def onnx_cases():
    for seed in range(200):
        yield "model", "model.onnx", "model.onnx", generate(seed)[0].SerializeToString()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        operators = collect_testcases(None)
    for case in operators[::2]:
        yield "model", "model.onnx", "model.onnx", case.model.SerializeToString()
    Path("model.onnx").touch()
    for path in sorted(Path(shutil.copytree(TESTS / "stored", "stored", dirs_exist_ok=True)).glob("*.onnx")):
        yield whole("model", path)


def pt2_cases():
    for path in sorted((TESTS / "torch_programs").glob("*.pt2")):
        copy = shutil.copy(path, path.name)
        yield whole("model", copy)
        archive = zipfile.ZipFile(copy)
        yield from (("entry", copy, name, archive.read(name)) for name in archive.namelist() if name.endswith(".json"))


def graphdef_cases():
    for path in sorted(unpacked("tensorflow").rglob("*")):
        if path.suffix in (".pb", ".pbtxt", ".meta") and path.name != "fingerprint.pb":
            yield whole("model", path.parent if path.name == "saved_model.pb" else path, path)


def checkpoint_cases():
    for index in sorted(unpacked("tensorflow").rglob("*.index")):
        model = index.parent.parent if index.parent.name == "variables" else index.with_suffix(".meta")
        if model.exists():
            yield whole("model", model, index)


def mxnet_cases():
    for graph in sorted(unpacked("mxnet").rglob("*-symbol.json")):
        yield from (whole("model", graph, path) for path in [graph, *sorted(graph.parent.glob("*.params"))])


def array_cases():
    np.save("a.npy", np.asfortranarray(noise(2, 3).astype(">f8")))
    np.savez("b.npz", x=noise(3), y=np.arange(4))
    np.savez_compressed("c.npz", x=np.ones((9, 9), bool))
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("d.png", "e.jpg"):
        Image.new("RGB", (5, 3)).save(name, exif=exif)
    yield from (whole("arrays", name) for name in ("a.npy", "b.npz", "c.npz", "d.png", "e.jpg"))


def manifest_cases():
    yield whole("manifest", shutil.copy(TESTS / "stored" / "split.json", "split.json"))


def text_cases():
    for path in sorted((ROOT / "src").rglob("*_test.cc")):
        for graph in re.findall(r'R"\((\s*g \(.*?)\)"', path.read_text(), re.DOTALL)[:5]:
            yield "text", "-", "-", graph.encode()


def input_cases():
    text = """(float[N,3,H,W] x, bool on, int64[2] k) => (float[?,?] y) {
        a = Conv(x, w)  b = Where(on, a, a)  y = Reshape(b, k) }"""
    save(make_model(text, w=noise(4, 3, 1, 1)), "model.onnx")
    for words in ("x[1,3,?,8]{u8}", "on->false,k[2]{i64}->[4,-1]", "a[N 4 2 2]{f32}", "x[1..4,3,-1,..9]"):
        yield "input", "model.onnx", "input", words.encode()
    yield from (("input", "model.onnx", "mean", words) for words in (b"1,2,3", b"x[1,2.5,3e2]"))


def define_cases():
    model = make_model("(float[2] x) => (float[2] y) { y = acme.Blend<weight=0.5>(x, x) }", imports=', "acme": 1')
    onnx.save(model, "model.onnx")
    body = "{ w = Constant<value_float: float = @weight>()  c = Mul(b, w)  y = Add(a, c) }"
    Path("ops.onnxtxt").write_text(f'<domain: "acme", opset_import: ["": 18]> Blend <weight> (a, b) => (y) {body}')
    yield whole("define", "model.onnx", "ops.onnxtxt")


PARSERS = {
    "onnx": onnx_cases,
    "pt2": pt2_cases,
    "graphdef": graphdef_cases,
    "checkpoint": checkpoint_cases,
    "mxnet": mxnet_cases,
    "arrays": array_cases,
    "manifest": manifest_cases,
    "text": text_cases,
    "input": input_cases,
    "define": define_cases,
}


def prepare(parser):
    """Writes the list of cases, and a seed for each: the case's number, and then the file that stands in."""
    seeds = [seed for seed in PARSERS[parser]() if len(seed[-1]) <= LARGEST_SEED]
    cases = list(dict.fromkeys(seed[:-1] for seed in seeds))[:MOST_CASES]
    Path("cases.txt").write_text("".join(f"{kind} {model} {part}\n" for kind, model, part in cases))
    for index, (*case, contents) in enumerate(seeds):
        if tuple(case) in cases:
            Path("corpus", f"seed-{index}").write_bytes(bytes([cases.index(tuple(case))]) + contents)


def enter(folder):
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)


def replay_finds_nothing(parser, build):
    folder, program = build / "replay" / parser, build / "bin" / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    enter(folder)
    prepare(parser)
    seeds = sorted(Path("corpus").iterdir())
    chosen = seeds[:: math.ceil(len(seeds) / REPLAYED_SEEDS)]
    command = [program, str(REPLAYED_INPUTS // len(chosen) - 1), *chosen]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=False)
    if done.returncode != 0:
        print(f"{parser}: a finding. To see it again: cd {folder} && {program} 0 last-input", flush=True)
        return False
    print(f"{parser}: {done.stdout.strip()} inputs, no findings", flush=True)
    return True


def finds_nothing(parser, seconds):
    enter(BUILD / "fuzzing" / parser)
    prepare(parser)
    for earlier in Path().glob("finding-*"):
        earlier.unlink()
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=3072", "-malloc_limit_mb=2100"]
    going_on = ["-fork=1", "-ignore_crashes=1", "-ignore_ooms=1", "-ignore_timeouts=1", "-artifact_prefix=finding-"]
    with Path("log").open("w") as log:
        subprocess.run([BUILD / "bin" / "fuzzer", "corpus", *limits, *going_on], stderr=log, check=False)
    progress = re.findall(r"^#(\d+): ", Path("log").read_text(errors="replace"), re.MULTILINE)
    findings = [path for path in Path().glob("finding-*") if "slow-unit" not in path.name]
    print(f"{parser}: {progress[-1] if progress else 0} inputs, {len(findings)} findings", flush=True)
    return bool(progress) and not findings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parsers", nargs="*", default=list(PARSERS), help="of " + ", ".join(PARSERS))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--replay", type=lambda path: Path(path).resolve(), metavar="BUILD")
    arguments = parser.parse_args()
    if arguments.replay:
        verdicts = [replay_finds_nothing(name, arguments.replay) for name in arguments.parsers]
    else:
        verdicts = [finds_nothing(name, arguments.seconds) for name in arguments.parsers]
    sys.exit(0 if all(verdicts) else 1)
