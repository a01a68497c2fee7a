"""Races a GPU target against ONNX Runtime alone, on a GPU, in fp32 and in fp16.

    ./dev bench gpu [--device webgpu] [NAME...]

Every model has random weights, so nothing is downloaded. In fp32 the rival is the source. In fp16 it is the faster of
ONNX Runtime's conversion to fp16 and, on CUDA, the result of its optimiser for that kind of model.
Error is the relative L2 distance from the source's result on the CPU.
For CUDA, set CLEAVE_ORT_LIB as docs/cuda.md says.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import THREADS, ZOO, cleave, open_session, optimise_with_onnxruntime
from field import Builder, export, from_timm, from_torchvision, from_transformers, ids, noise
from race import print_row
from running import Feed


@dataclass(frozen=True)
class Model:
    build: Builder
    batch: int
    # What ONNX Runtime's optimiser calls it, if it knows the kind.
    kind: str = ""


def from_catalog(name: str) -> Builder:
    def build(path: Path) -> Feed:
        import torch
        import zoo

        entry = zoo.load(name)
        with torch.no_grad():
            zoo.write_legacy(entry, path.parent)
        return {key: tensor.numpy() for key, tensor in entry.inputs.items()}

    return build


def text_model(model_class: str, tokens: int, **settings: object) -> Builder:
    def build(path: Path) -> Feed:
        import transformers
        from catalog import randomised

        kind = getattr(transformers, model_class)
        model = randomised(kind(kind.config_class(use_cache=False, **settings)))
        feed = {"input_ids": ids(1, tokens), "attention_mask": (np.arange(tokens) < tokens - 5)[None].astype(np.int64)}
        return export(path, model, lambda m, *x: m(*x).last_hidden_state, feed, {0: "batch", 1: "tokens"})

    return build


def whisper_encoder(path: Path) -> Feed:
    from catalog import randomised
    from transformers import WhisperConfig, WhisperModel

    config = WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8, decoder_attention_heads=8)
    model = randomised(WhisperModel(config).encoder)
    return export(path, model, lambda m, x: m(x).last_hidden_state, {"mel": noise(1, 80, 3000)}, {0: "batch"})


SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
MODELS = {
    "sd15-unet": Model(from_catalog("sd15-unet"), 2, "unet"),
    "sd15-vae": Model(from_catalog("sd15-vae"), 1, "vae"),
    "sd15-text": Model(from_catalog("sd15-text"), 2, "clip"),
    "bert-base": Model(text_model("BertModel", 128), 32, "bert"),
    "smollm2": Model(text_model("LlamaModel", 512, **SMOLLM2), 4, "gpt2"),
    "vit-base": Model(from_transformers("ViTForImageClassification", (1, 3, 224, 224), num_labels=1000), 32, "vit"),
    "whisper-encoder": Model(whisper_encoder, 8, "bart"),
    "swin": Model(from_timm("swin_tiny_patch4_window7_224"), 32, "swin"),
    "resnet50": Model(from_timm("resnet50"), 32),
    "mobilenetv2": Model(from_timm("mobilenetv2_100"), 32),
    "efficientnet": Model(from_timm("efficientnet_b0"), 32),
    "convnext": Model(from_timm("convnext_tiny"), 32),
    "densenet": Model(from_timm("densenet121"), 32),
    "inception": Model(from_timm("inception_v3", 299), 32),
    "deeplab": Model(from_torchvision("deeplabv3_resnet50", 320, weights_backbone=None), 8),
    "segformer": Model(from_transformers("SegformerForSemanticSegmentation", (1, 3, 512, 512)), 8),
}
HOME = ZOO / "gpu"
OURS = ("fp32", "fp16")


def source_of(name: str) -> Path:
    return HOME / name / "source" / "model.onnx"


def build(name: str) -> None:
    home, source = HOME / name, source_of(name)
    if (home / "expected.npy").exists():
        return
    source.parent.mkdir(parents=True, exist_ok=True)
    sample = MODELS[name].build(source)
    np.savez(home / "sample.npz", allow_pickle=False, **sample)
    # A vector, such as a time step, is the same for the whole batch.
    feed = {key: x.repeat(MODELS[name].batch, axis=0) if x.ndim > 1 else x for key, x in sample.items()}
    np.savez(home / "inputs.npz", allow_pickle=False, **feed)
    (expected,) = open_session(source, kernels=False).run(None, sample)
    np.save(home / "expected.npy", expected)


def convert(name: str, _device: str, result: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(source_of(name)), keep_io_types=True, disable_shape_infer=True)
    onnx.save(model, result, save_as_external_data=True, location=result.name + ".data")


def optimise(name: str, device: str, result: Path) -> None:
    if device != "cuda" or not MODELS[name].kind:
        return
    options = ("--float16", "--use_gpu", "--use_external_data_format")
    optimise_with_onnxruntime(source_of(name), result, MODELS[name].kind, *options)


def compile_with_cleave(name: str, device: str, result: Path) -> None:
    samples = ("--data", HOME / name / "sample.npz") if result.stem == "fp16" else ()
    options = ("--target", device, "--precision", result.stem, *samples, "--no-verify")
    cleave("compile", source_of(name), "-o", result, *options)


MAKERS: dict[str, Callable[[str, str, Path], None]] = {
    "converted": convert,
    "optimised": optimise,
    **dict.fromkeys(OURS, compile_with_cleave),
}


def error_of(name: str, device: str, model: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.npy"
        cleave("run", model, "--device", device, "--data", HOME / name / "inputs.npz", "-o", result)
        expected = np.load(HOME / name / "expected.npy").repeat(MODELS[name].batch, axis=0)
        return float(np.linalg.norm(np.load(result) - expected) / np.linalg.norm(expected))


def make_and_check(name: str, device: str, label: str, file: Path) -> float | None:
    """The file's error, or None if there is no such file or it does not run."""
    try:
        if label in MAKERS:
            MAKERS[label](name, device, file)
        return error_of(name, device, file) if file.exists() else None
    except Exception as failure:  # A rival's tool may fail in any way.
        print(f"{name}, {label}: {failure}", file=sys.stderr)
        return None


def race(name: str, device: str, files: dict[str, Path], errors: dict[str, float], seconds: float) -> None:
    options = ("--device", device, "--data", HOME / name / "inputs.npz", "--seconds", seconds, "--no-profile")
    timings = cleave("bench", *(files[label] for label in errors), *options)["models"]
    times = {label: timing["median_ms"] for label, timing in zip(errors, timings, strict=True)}

    def cell(label: str) -> str:
        return f"{times[label]:.2f} ({errors[label]:.0e})" if label in times else ""

    def ratio(ours: str, *rivals: str) -> str:
        best = min((times[rival] for rival in rivals if rival in times), default=None)
        return f"{best / times[ours]:.2f}" if best and ours in times else ""

    in_fp32 = [cell("source"), cell("fp32"), ratio("fp32", "source")]
    in_fp16 = [cell("converted"), cell("optimised"), cell("fp16"), ratio("fp16", "converted", "optimised")]
    print_row(name, str(MODELS[name].batch), *in_fp32, *in_fp16)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench gpu", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help="default: " + " ".join(MODELS))
    parser.add_argument("--device", choices=["cuda", "webgpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="how long each file is timed")
    arguments = parser.parse_args()
    names, device = arguments.models, arguments.device
    files = {
        name: {"source": source_of(name)} | {label: HOME / name / device / f"{label}.onnx" for label in MAKERS}
        for name in names
    }
    # Everything is made before anything is timed.
    with ProcessPoolExecutor(THREADS) as pool:
        checks = {}
        for name, built in {name: pool.submit(build, name) for name in names}.items():
            built.result()
            shutil.rmtree(HOME / name / device, ignore_errors=True)
            (HOME / name / device).mkdir()
            checks[name] = {
                label: pool.submit(make_and_check, name, device, label, file) for label, file in files[name].items()
            }
    headings = ["Source", "cleave `fp32`", "Times as fast", "Converted", "Optimised", "cleave `fp16`", "Times as fast"]
    print_row("ms (error)", "Batch", *headings)
    print_row(*["---"] * 9)
    for name in names:
        errors = {label: error for label, check in checks[name].items() if (error := check.result()) is not None}
        race(name, device, files[name], errors, arguments.seconds)


if __name__ == "__main__":
    main()
