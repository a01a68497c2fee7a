"""The cuda target beside ONNX Runtime's own optimiser.

    ./dev bench cuda race [MODEL]    on a GPU: the plain model, ONNX Runtime's optimiser, then one fusion after another
    ./dev bench cuda check           anywhere: cleave reads that optimiser's operators rightly, and packs weights alike
    ./dev bench cuda mock [MODEL]    anywhere: where the real CUDA provider runs each node, over a mock runtime

`race` needs onnxruntime-gpu in the benchmark's environment, in place of onnxruntime. `--device cpu` is a dry run of the
script itself, on cleave's plain reading of each file, and its times mean nothing.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from common import ZOO, cleave, optimise_with_onnxruntime
from race import exported, print_row

sys.path.append(str(Path(__file__).parent.parent / "tests" / "cuda"))
from installation import RELEASES, install
from provider import Provider

# Each step turns on the rules that it names.
STEPS = {
    "fp16": [],
    "MultiHeadAttention": ["use-multi-head-attention"],
    "NhwcConv": ["use-nhwc-conv"],
    "GroupNorm": ["use-cuda-group-norm"],
    "BiasSplitGelu": ["use-bias-split-gelu"],
    "packed projections": ["pack-projections"],
    "SkipLayerNormalization": ["use-skip-layer-norm"],
    "BiasAdd": ["use-bias-add"],
}


def use_this_environments_runtime() -> None:
    spec = importlib.util.find_spec("onnxruntime")
    assert spec and spec.origin
    os.environ.setdefault("CLEAVE_ORT_LIB", str(next(Path(spec.origin).parent.glob("capi/libonnxruntime.so.*"))))


def race(name: str, device: str, scratch: Path) -> None:
    use_this_environments_runtime()
    source, data = exported(name, "legacy"), ZOO / name / "inputs.npz"
    (expected,) = np.load(ZOO / name / "expected.npz").values()

    def measure(label: str, model: Path) -> None:
        options = ("--data", data, "--device", device)
        (timing,) = cleave("bench", model, *options, "--no-profile", "--seconds", 2 if device != "cpu" else 0.01)[
            "models"
        ]
        cleave("run", model, *options, "-o", scratch / "result.npy")
        error = np.linalg.norm(np.load(scratch / "result.npy") - expected) / np.linalg.norm(expected)
        print_row(label, f"{timing['median_ms']:.2f}", f"{error:.1e}")

    print_row(f"{name} on {device}", "ms", "error")
    print_row(*["---"] * 3)
    measure("unoptimised, fp32", source)
    try:
        options = ("--float16", "--use_gpu", "--use_external_data_format")
        measure(
            "ONNX Runtime's optimiser, fp16",
            optimise_with_onnxruntime(source, scratch / "theirs.onnx", "unet", *options),
        )
    except RuntimeError as failure:
        print_row("ONNX Runtime's optimiser, fp16", f"failed: {failure}", "")
    for index, step in enumerate(STEPS):
        disabled = [f"--disable={rule}" for rules in list(STEPS.values())[index + 1 :] for rule in rules]
        ours = scratch / "ours.onnx"
        cleave(
            "compile",
            source,
            "-o",
            ours,
            "--target",
            "cuda",
            "--precision",
            "fp16",
            "--data",
            data,
            "--no-verify",
            *disabled,
        )
        measure(("+ " if index else "cleave, ") + step, ours)


def packed_weights(path: Path) -> list[np.ndarray]:
    """Of each product that reaches a MultiHeadAttention as packed QKV or packed KV."""
    graph = onnx.load(path).graph
    producers = {output: node for node in graph.node for output in node.output}
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    attentions = [node for node in graph.node if node.op_type == "MultiHeadAttention" and len(node.input) < 3]
    return [weights[producers[producers[node.input[-1]].input[0]].input[1]] for node in attentions]


def check(scratch: Path) -> None:
    source = exported("tiny-unet-classic", "legacy")
    theirs = optimise_with_onnxruntime(source, scratch / "theirs.onnx", "unet")
    counts = Counter(node.op_type for node in onnx.load(theirs).graph.node if node.domain == "com.microsoft")
    print("ONNX Runtime's optimiser wrote", dict(counts))
    verdict = cleave("compare", source, theirs)
    print(f"read by cleave: {verdict['status']}, error {verdict['outputs'][0]['relative_l2']:.1e}")

    cleave("compile", source, "-o", scratch / "ours.onnx", "--target", "cuda")
    ours, wanted = packed_weights(scratch / "ours.onnx"), packed_weights(theirs)
    equal = sum(any(np.array_equal(weight, other) for other in ours) for weight in wanted)
    print(f"{equal} of its {len(wanted)} packed weights equal ours bit for bit")
    if verdict["status"] != "verified" or not 0 < equal == len(wanted):
        sys.exit("the check failed")


def on_the_mock(names: list[str], precision: str, scratch: Path) -> None:
    providers = [Provider(install(release)) for release in RELEASES]
    print_row("model", "release", "GPU nodes", "CPU nodes", "copies to the host", "copies from it", "fused operators")
    print_row(*["---"] * 7)
    failed = []
    for name in names:
        source, data, result = exported(name, "legacy"), ZOO / name / "inputs.npz", scratch / "ours.onnx"
        cleave(
            "compile", source, "-o", result, "--target=cuda", "--precision", precision, "--data", data, "--no-verify"
        )
        nodes = onnx.load(result, load_external_data=False).graph.node
        fused = sorted({node.op_type for node in nodes if node.domain == "com.microsoft"})
        for provider in providers:
            run = provider.run(result, **np.load(data))
            provider.close()
            counts = run.on_gpu.total(), run.on_cpu.total(), run.on_gpu["MemcpyToHost"], run.on_gpu["MemcpyFromHost"]
            operators = ", ".join(f"{run.on_gpu[kind]} {kind}" for kind in fused)
            print_row(name, provider.release, *map(str, counts), run.error or operators)
            if run.error or run.on_gpu["MemcpyToHost"]:
                failed.append(f"{name} on {provider.release}")
    if failed:
        sys.exit(f"these do not run, or copy to the host between nodes: {', '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["race", "check", "mock"])
    parser.add_argument("models", nargs="*", metavar="model")
    parser.add_argument("--precision", default="fp16", help="for mock")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    ZOO.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ZOO) as folder:
        if arguments.what == "race":
            for model in arguments.models or ["sd15-unet"]:
                race(model, arguments.device, Path(folder))
        elif arguments.what == "mock":
            on_the_mock(arguments.models or ["sd15-unet", "sd15-vae", "sd15-text"], arguments.precision, Path(folder))
        else:
            check(Path(folder))
