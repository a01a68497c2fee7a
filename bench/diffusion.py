"""Text to image from end to end: examples/python/text_to_image.py beside stock ONNX Runtime and diffusers.

    ./dev bench diffusion tiny                          a check: every image must equal diffusers' own
    ./dev bench diffusion sd15 --batch 1 2 --steps 20   Stable Diffusion 1.5's architecture with random weights
    ./dev bench diffusion FOLDER_OR_NAME

Each contender has its own process. Times leave loading out; the peak memory does not.
"""

import argparse
import itertools
import json
import string
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import ZOO, describe_machine, open_session, peak_megabytes
from race import print_row

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples" / "python"))
import text_to_image as example

CONTENDERS = ["torch", "ort", "cleave", "cleave-fast"]
PROMPTS = ["a lighthouse at dusk", "a fox in the snow"]
TOLERANCES = {"ort": 1e-3, "cleave": 1e-3, "cleave-fast": 3e-2}


def make_random_pipeline(folder: Path, is_tiny: bool) -> None:
    import diffusers
    import transformers

    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {word: index for index, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    width, layers = (64, 2) if is_tiny else (768, 12)
    text = transformers.CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=layers,
        vocab_size=len(vocabulary) if is_tiny else 49408,
        bos_token_id=0,
        eos_token_id=1,
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=16 if is_tiny else 64,
        block_out_channels=(32, 64, 64, 64) if is_tiny else (320, 640, 1280, 1280),
        layers_per_block=1 if is_tiny else 2,
        cross_attention_dim=width,
    )
    widths = (32, 64) if is_tiny else (128, 256, 512, 512)
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        block_out_channels=widths,
        layers_per_block=1 if is_tiny else 2,
    )
    scheduler = diffusers.DDIMScheduler(
        steps_offset=1, clip_sample=False, beta_schedule="scaled_linear", beta_end=0.012
    )
    parts = (vae, transformers.CLIPTextModel(text), tokenizer, unet, scheduler)
    diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False).save_pretrained(folder)


def export_for_onnxruntime(name: str, folder: Path) -> None:
    pipeline = example.load_pipeline(name)
    for part, (module, inputs) in example.parts_of(pipeline).items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        axes = {key: {0: "batch"} for key in inputs if key != "timestep"}
        path = str(folder / part / "model.onnx")
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), path, dynamo=False, input_names=list(inputs), dynamic_axes=axes
        )
    example.save_settings(pipeline, folder)


class StockSession:
    def __init__(self, path: Path) -> None:
        self.session = open_session(path.with_suffix("") / "model.onnx", kernels=False, shares_cores=True)

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, np.ndarray]:
        return {"result": self.session.run(None, {name: np.asarray(x) for name, x in inputs.items()})[0]}


def generator_for(contender: str, name: str, folder: Path) -> Callable[[list[str], int], np.ndarray]:
    if contender != "torch":
        return (example.Pipeline(folder, StockSession) if contender == "ort" else example.Pipeline(folder)).generate
    pipeline = example.load_pipeline(name)
    pipeline.set_progress_bar_config(disable=True)

    def generate(prompts: list[str], steps: int) -> np.ndarray:
        generator = torch.Generator().manual_seed(0)
        return pipeline(prompts, num_inference_steps=steps, generator=generator, output_type="np").images

    return generate


def prepare(contender: str, name: str, folder: Path) -> None:
    if contender == "ort":
        export_for_onnxruntime(name, folder)
    else:
        example.compile_pipeline(name, folder, "fast" if contender == "cleave-fast" else "fp32", verify=False)


def time_in_this_process(contender: str, name: str, folder: Path, batch: int, steps: int) -> None:
    generate = generator_for(contender, name, folder)
    start = time.perf_counter()
    images = generate(list(itertools.islice(itertools.cycle(PROMPTS), batch)), steps)
    seconds = (time.perf_counter() - start) / batch
    np.save(folder.with_suffix(".npy"), images)
    print(json.dumps([round(seconds, 2), peak_megabytes()]))


def in_child(*words: object) -> str:
    command = [sys.executable, "-W", "ignore", __file__, *map(str, words)]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode != 0:
        sys.exit(child.stderr)
    return child.stdout


def race(name: str, home: Path, contenders: list[str], batches: list[int], step_counts: list[int]) -> bool:
    for contender in contenders:
        if contender != "torch" and not (home / contender / "settings.json").exists():
            in_child(name, "--only", contender, "--role", "prepare")
    print(describe_machine(), end="\n\n")
    print_row("batch", "steps", "contender", "seconds an image", "peak MB", "largest distance from diffusers' image")
    print_row(*["---"] * 6)
    agree = True
    for batch, steps, contender in itertools.product(batches, step_counts, contenders):
        figures = in_child(name, "--only", contender, "--batch", batch, "--steps", steps, "--role", "time")
        distance = np.abs(np.load(home / f"{contender}.npy") - np.load(home / f"{contenders[0]}.npy")).max()
        agree &= bool(distance <= TOLERANCES.get(contender, 0))
        print_row(batch, steps, contender, *json.loads(figures.splitlines()[-1]), f"{distance:.1e}")
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pipeline")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--steps", type=int, nargs="+", default=[4])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="the first is the reference")
    parser.add_argument("--role", choices=["prepare", "time"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    name, first = arguments.pipeline, arguments.only[0]
    home = ZOO / f"diffusion-{Path(name).name}"
    home.mkdir(parents=True, exist_ok=True)
    source = str(home / "source") if name in ("tiny", "sd15") else name
    if source != name and not Path(source).exists():
        make_random_pipeline(Path(source), is_tiny=name == "tiny")
    if arguments.role == "prepare":
        prepare(first, source, home / first)
    elif arguments.role == "time":
        time_in_this_process(first, source, home / first, arguments.batch[0], arguments.steps[0])
    elif not race(name, home, arguments.only, arguments.batch, arguments.steps):
        sys.exit("an image differs from the reference")


if __name__ == "__main__":
    main()
