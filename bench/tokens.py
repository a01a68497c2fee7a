"""Races text generation: cleave's kernels inside onnxruntime-genai, beside stock onnxruntime-genai and llama.cpp.

    ./dev bench tokens [135M|360M] [--only cleave-int4 genai-int4 llama-Q4_0]

The rates are tokens a second: over a prompt of 512, and when generating after 16 and after 2,000. KL is the mean
divergence from the fp32 model's predictions, on Python's documentation like that which calibrates, and on a licence.
For llama.cpp it is that of its weights alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import llama_peer
import numpy as np
from common import CLEAVE, THREADS, ZOO, Row, describe_machine, last_line
from quantisers import feeds_of, sample_folder
from race import print_row

PROMPT, SHORT, LONG, NEW = 512, 16, 2000, 32
HALF_CACHE = "+fp16-cache"
CONTENDERS = [
    *("cleave-fp32", "genai-fp32"),
    *("cleave-int8", f"cleave-int8{HALF_CACHE}", "llama-Q8_0"),
    *("cleave-int4", f"cleave-int4{HALF_CACHE}", "llama-Q4_0", "genai-int4", "cleave-nbits"),
]
RATES = ["prompt", "short", "long"]


def repository(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def torch_model(size: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(repository(size), dtype=torch.float32)


def genai_folder(size: str, precision: str) -> Path:
    folder = ZOO / f"smollm2-{size}" / f"genai-{precision}"
    if not (folder / "genai_config.json").exists():
        options = ["-m", repository(size), "-o", folder, "-p", precision, "-e", "cpu", "-c", folder.parent / "cache"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", *map(str, options)]
        subprocess.run([*builder, "--extra_options", "hf_token=false"], check=True, capture_output=True)
    return folder


def prepare(contender: str, size: str, scratch: Path) -> Path:
    """`cleave-nbits` is onnxruntime-genai's int4 model, compiled by cleave."""
    tool, precision = contender.removesuffix(HALF_CACHE).split("-")
    if tool == "genai":
        return genai_folder(size, precision)
    if tool == "llama":
        return llama_peer.file_for(lambda: torch_model(size), precision, ZOO / f"smollm2-{size}")
    options: list[str | Path] = [genai_folder(size, "int4" if precision == "nbits" else "fp32")]
    if precision != "nbits":
        options += ["--precision", precision]
    if precision.startswith("int"):
        options += ["--data", sample_folder("smollm2", "calibration")]
    if contender.endswith(HALF_CACHE):
        options.append("--fp16-cache")
    subprocess.run([CLEAVE, "compile", *options, "-o", scratch / contender, "--no-verify", "--quiet"], check=True)
    return scratch / contender


def texts(size: str) -> dict[str, list[np.ndarray]]:
    """Each kind has four samples of 256 tokens."""
    from transformers import AutoTokenizer

    licence = " ".join((Path(__file__).parent.parent / "LICENSE").read_text().split())
    tokens = AutoTokenizer.from_pretrained(repository(size))(licence, return_tensors="np")["input_ids"]
    return {
        "kl": [feed["input_ids"] for feed in feeds_of("smollm2", "test")],
        "other_kl": np.split(tokens[:, :1024], 4, axis=1),
    }


def divergences(size: str, logits_of: Any) -> Row:
    import torch

    source = torch_model(size)
    row: Row = {}
    for kind, samples in texts(size).items():
        values = []
        for ids in samples:
            want = source(torch.from_numpy(ids)).logits[0].double().log_softmax(-1)
            got = torch.as_tensor(logits_of(ids)).double().log_softmax(-1)
            values.append(float((want.exp() * (want - got)).sum(-1).mean()))
        row[kind] = float(f"{np.mean(values):.2g}")
    return row


class Genai:
    def __init__(self, folder: Path) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
        self.model = genai.Model(config)

    def after(self, ids: np.ndarray) -> tuple[Any, float]:
        """Returns the generator, and the seconds that the prompt took."""
        import onnxruntime_genai as genai

        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=ids.size + NEW + 2, min_length=ids.size + NEW + 1, do_sample=False)
        generator, start = genai.Generator(self.model, parameters), time.perf_counter()
        generator.append_tokens(ids.ravel())
        return generator, time.perf_counter() - start

    def logits(self, ids: np.ndarray) -> np.ndarray:
        """The text goes in piece by piece, so that any loss in the cache shows."""
        import onnxruntime_genai as genai

        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=ids.size + 1)
        generator, pieces = genai.Generator(self.model, parameters), []
        for piece in np.split(ids.ravel(), 8):
            generator.append_tokens(piece)
            pieces.append(generator.get_output("logits")[0])
        return np.concatenate(pieces)

    def seconds(self, past: int, new: int) -> float:
        """For the prompt if `new` is 0, and otherwise for so many tokens after it."""
        generator, seconds = self.after(np.arange(past))
        generator.generate_next_token()
        start = time.perf_counter()
        for _ in range(new):
            generator.generate_next_token()
        return time.perf_counter() - start if new else seconds


def measure_in_this_process(what: str, size: str, model: str) -> Row:
    path = Path(model)
    if what == "divergence" and path.is_dir():
        return divergences(size, Genai(path).logits)
    if what == "divergence":
        return divergences(size, llama_peer.with_weights_of(path, torch_model(size)))
    seconds = (Genai(path) if path.is_dir() else llama_peer.Runner(path)).seconds
    return {
        "prompt": round(PROMPT / min(seconds(PROMPT, 0) for _ in range(2))),
        "short": round(NEW / min(seconds(SHORT, NEW) for _ in range(3))),
        "long": round(NEW / min(seconds(LONG, NEW) for _ in range(2))),
    }


def measure(what: str, size: str, model: Path) -> Row:
    command = [sys.executable, "-W", "ignore", __file__, "--child", what, size, str(model)]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode != 0:
        sys.exit(f"{model} failed: {last_line(child.stderr)}")
    return dict(json.loads(child.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", nargs="?", choices=["135M", "360M"], default="135M")
    parser.add_argument("--only", nargs="+", default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: prepare(name, arguments.size, Path(scratch)) for name in arguments.only}
        rounds = [
            {name: measure("speed", arguments.size, model) for name, model in models.items()}
            for _ in range(arguments.rounds)
        ]
        print(f"{describe_machine()}. Each rate is that of the best round, and then of the worst.\n")
        print_row("Contender", "Prompt", "After 16", "After 2,000", "KL", "KL on a licence", "MiB")
        print_row(*["---"] * 7)
        for name, model in models.items():
            rates = [sorted(each[name][rate] for each in rounds) for rate in RATES]
            files = model.glob("*.onnx*") if model.is_dir() else [model]
            figures = [
                *measure("divergence", arguments.size, model).values(),
                sum(f.stat().st_size for f in files) >> 20,
            ]
            print_row(name, *(f"{rate[-1]} ({rate[0]})" for rate in rates), *map(str, figures))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure_in_this_process(*sys.argv[2:])))
    else:
        main()
