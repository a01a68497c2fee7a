"""Races the kinds of model that people ship every day, in fp32, against ONNX Runtime and OpenVINO.

    ./dev bench field [NAME...]

Published ONNX files come from Hugging Face and from their makers' wheels. The others are exported here, with random
weights unless a trained model is named. Error is the relative L2 distance from the source's result in ONNX Runtime.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import running
from common import ZOO, describe_machine
from race import add_speedups, print_row
from running import Feed

# It writes the model to the path, and returns its inputs.
Builder = Callable[[Path], Feed]

OCR_WHEEL = "rapidocr==3.10.0"


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def ids(*shape: int, low: int = 5, high: int = 100) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape)


def download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def export(path: Path, model: Any, call: Callable[..., Any], feed: Feed, free: dict[int, str] | None = None) -> Feed:
    """Without free axes it takes the dynamo exporter."""
    import torch
    from catalog import Call

    axes = {"dynamic_axes": dict.fromkeys(feed, free)} if free else {}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with torch.no_grad():
        torch.onnx.export(
            Call(model, call).eval(),
            inputs,
            path,
            dynamo=not free,
            opset_version=18,
            input_names=list(feed),
            external_data=False,
            verbose=False,
            **axes,
        )
    return feed


def minilm(path: Path) -> Feed:
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", path)
    tokens = ids(8, 40, low=1000, high=20000)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def piper(path: Path) -> Feed:
    download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    # Noise scales of 0 make its speech repeatable.
    return {"input": ids(1, 100), "input_lengths": np.array([100]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro(path: Path) -> Feed:
    """One rounding error moves its output by 40%, so its error in a race means nothing."""
    download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", path)
    return {"input_ids": ids(1, 22), "style": noise(1, 256) / 10, "speed": np.ones(1, np.float32)}


def paddle_ocr(file: str, height: int, width: int) -> Builder:
    def build(path: Path) -> Feed:
        from skimage import data, transform

        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", folder, OCR_WHEEL]
            subprocess.run(command, check=True)
            with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
                path.write_bytes(wheel.read(f"rapidocr/models/{file}"))
        page = transform.resize(data.page(), (height, width)) * 2 - 1
        return {"x": np.tile(page, (1, 3, 1, 1)).astype(np.float32)}

    return build


def from_timm(name: str, side: int = 224, is_trained: bool = False) -> Builder:
    def build(path: Path) -> Feed:
        import timm
        from catalog import randomised

        model = timm.create_model(name, pretrained=is_trained)
        feed = {"image": noise(1, 3, side, side)}
        return export(path, model if is_trained else randomised(model), lambda m, x: m(x), feed, {0: "batch"})

    return build


def from_torchvision(name: str, side: int = 224, frames: int = 0, **settings: object) -> Builder:
    def call(model: Any, image: Any) -> Any:
        result = model(image)
        return result["out"] if isinstance(result, dict) else result

    def build(path: Path) -> Feed:
        import torchvision
        from catalog import randomised

        model = randomised(torchvision.models.get_model(name, **settings))
        image = noise(1, 3, frames, side, side) if frames else noise(1, 3, side, side)
        return export(path, model, call, {"image": image}, {0: "batch"})

    return build


def from_transformers(model_class: str, shape: tuple[int, ...], **settings: object) -> Builder:
    def build(path: Path) -> Feed:
        import transformers
        from catalog import randomised

        kind = getattr(transformers, model_class)
        model = randomised(kind(kind.config_class(**settings)))
        return export(path, model, lambda m, x: m(x).logits, {"x": noise(*shape)}, {0: "batch"})

    return build


def detr(path: Path) -> Feed:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    free = {0: "batch", 2: "height", 3: "width"}
    return export(path, model, lambda m, x: m(x).logits, {"image": noise(1, 3, 320, 480)}, free)


def deberta(path: Path) -> Feed:
    from catalog import randomised
    from transformers import DebertaV2Config, DebertaV2Model

    config = DebertaV2Config(
        vocab_size=1000,
        hidden_size=384,
        num_hidden_layers=4,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
    )
    return export(path, randomised(DebertaV2Model(config)), lambda m, x: m(x)[0], {"x": ids(1, 64)}, {0: "batch"})


def raft(path: Path) -> Feed:
    import torchvision
    from catalog import randomised

    model = randomised(torchvision.models.get_model("raft_small"))
    feed = {"first": noise(1, 3, 160, 256), "second": noise(1, 3, 160, 256) * 0.9}
    return export(path, model, lambda m, *images: m(*images, num_flow_updates=4)[-1], feed, {0: "batch"})


def flux(path: Path) -> Feed:
    from diffusers import FluxTransformer2DModel

    model = FluxTransformer2DModel(
        num_layers=1,
        num_single_layers=2,
        attention_head_dim=64,
        num_attention_heads=8,
        joint_attention_dim=64,
        pooled_projection_dim=64,
        axes_dims_rope=(8, 28, 28),
    )
    places = np.stack(np.meshgrid([0], range(32), range(32), indexing="ij"), -1).reshape(-1, 3)
    feed = {
        "latent": noise(1, 1024, 64),
        "context": noise(1, 64, 64),
        "pooled": noise(1, 64),
        "timestep": np.array([0.9], np.float32),
        "image_ids": places.astype(np.float32),
        "text_ids": np.zeros((64, 3), np.float32),
    }
    return export(path, model, lambda m, *x: m(*x).sample, feed)


FIELD: dict[str, Builder] = {
    "minilm": minilm,
    "piper": piper,
    "kokoro": kokoro,
    "ocr-detect": paddle_ocr("PP-OCRv6_det_small.onnx", 384, 768),
    "ocr-read": paddle_ocr("PP-OCRv6_rec_small.onnx", 48, 512),
    "mobilenetv3": from_timm("mobilenetv3_large_100.ra_in1k", is_trained=True),
    "efficientnet": from_timm("efficientnet_b0"),
    "convnext": from_timm("convnext_tiny"),
    "detr": detr,
    "flux-small": flux,
    "mobilenetv2": from_timm("mobilenetv2_100"),
    "regnet": from_timm("regnety_008"),
    "densenet": from_timm("densenet121"),
    "csp-darknet": from_timm("cs3darknet_focus_m", 256),
    "inception": from_timm("inception_v3", 299),
    "mobilevit": from_timm("mobilevit_xs", 256),
    "swin": from_timm("swin_tiny_patch4_window7_224"),
    "shufflenet": from_torchvision("shufflenet_v2_x1_0"),
    "squeezenet": from_torchvision("squeezenet1_1"),
    "lraspp": from_torchvision("lraspp_mobilenet_v3_large", 384, weights_backbone=None),
    "segformer": from_transformers("SegformerForSemanticSegmentation", (1, 3, 256, 256)),
    "wav2vec2": from_transformers("Wav2Vec2ForCTC", (1, 32000), num_hidden_layers=4),
    "resnext": from_timm("resnext50_32x4d"),
    "resnest": from_timm("resnest14d"),
    "nfnet": from_timm("nf_regnet_b0", 192),
    "deeplab": from_torchvision("deeplabv3_resnet50", 320, weights_backbone=None),
    "r3d": from_torchvision("r3d_18", 112, frames=8),
    "deberta": deberta,
    "mobilenetv4": from_timm("mobilenetv4_conv_small"),
    "ghostnet": from_timm("ghostnet_100"),
    "fastvit": from_timm("fastvit_t8", 256),
    "coat": from_timm("coat_lite_tiny"),
    "eva": from_timm("eva02_tiny_patch14_224"),
    "mambaout": from_timm("mambaout_femto"),
    "raft": raft,
}


def built(name: str, builders: dict[str, Builder] = FIELD) -> Path:
    home = ZOO / name
    source = home / "legacy/model.onnx"
    if not (home / "expected.npz").exists():
        source.parent.mkdir(parents=True, exist_ok=True)
        feed = builders[name](source)
        np.savez(home / "inputs.npz", allow_pickle=False, **feed)
        np.savez(home / "expected.npz", running.onnxruntime_runner(source, feed)())
    return source


def main(builders: dict[str, Builder], command: str, description: str | None) -> None:
    parser = argparse.ArgumentParser(command, description=description)
    parser.add_argument("models", nargs="*", default=list(builders), help="default: " + " ".join(builders))
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    sources = {name: built(name, builders) for name in arguments.models}
    print(describe_machine(), end="\n\n")
    print_row("Model", "cleave, ms", "ONNX Runtime", "OpenVINO", "Times as fast", "Error")
    print_row(*["---"] * 6)
    ratios = []
    for name, source in sources.items():
        with tempfile.TemporaryDirectory(dir=ZOO) as scratch:
            rows = running.race(name, source, ["cleave", "ort", "openvino"], arguments.rounds, Path(scratch))
        add_speedups(rows, "ms")
        ours = rows["cleave"]
        times = [row.get("ms", row.get("failed")) for row in rows.values()]
        print_row(name, *times, ours.get("times as fast", ""), ours.get("error", ""))
        if "times as fast" in ours:
            ratios.append(float(ours["times as fast"]))
    print(f"\nThe geometric mean of {len(ratios)} ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main(FIELD, "./dev bench field", __doc__)
