"""Generates a picture with a compiled Stable Diffusion 1.x or 2.x pipeline.

    pip install diffusers transformers torch
    python text_to_image.py stable-diffusion-v1-5/stable-diffusion-v1-5 "a lighthouse at dusk" -o lighthouse.png

The pipeline is a folder or a Hugging Face name. Its three models are compiled on first use, which is the only time that
PyTorch holds their weights. The safety checker is not run.
"""

import argparse
import gc
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

import cleave
import diffusers
import numpy as np
import torch
from PIL import Image
from transformers import CLIPTokenizer

PARTS = ("text_encoder", "unet", "vae")


class Runner(Protocol):
    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, np.ndarray]: ...


class Part(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model


class TextEncoder(Part):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids)[0]


class Denoiser(Part):
    def forward(self, latent: torch.Tensor, timestep: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return self.model(latent, timestep, context).sample


class Decoder(Part):
    def forward(self, latent: torch.Tensor) -> torch.Tensor:
        return self.model.decode(latent / self.model.config.scaling_factor).sample


def parts_of(pipeline: Any) -> dict[str, tuple[Part, dict[str, torch.Tensor]]]:
    """Each model, and example inputs with a batch of 2."""
    unet, tokens = pipeline.unet.config, pipeline.tokenizer.model_max_length
    latent = torch.randn(2, unet.in_channels, unet.sample_size, unet.sample_size)
    context = torch.randn(2, tokens, unet.cross_attention_dim)
    return {
        "text_encoder": (TextEncoder(pipeline.text_encoder), {"ids": torch.zeros(2, tokens, dtype=torch.int64)}),
        "unet": (Denoiser(pipeline.unet), {"latent": latent, "timestep": torch.tensor([901.0]), "context": context}),
        "vae": (Decoder(pipeline.vae), {"latent": latent}),
    }


def export(part: Part, inputs: dict[str, torch.Tensor]) -> torch.export.ExportedProgram:
    shapes = {name: None if name == "timestep" else {0: torch.export.Dim.DYNAMIC} for name in inputs}
    return torch.export.export(part.eval(), tuple(inputs.values()), dynamic_shapes=shapes)


def load_pipeline(name: str) -> Any:
    return diffusers.StableDiffusionPipeline.from_pretrained(name, safety_checker=None, requires_safety_checker=False)


def save_settings(pipeline: Any, folder: Path) -> None:
    pipeline.tokenizer.save_pretrained(folder / "tokenizer")
    pipeline.scheduler.save_pretrained(folder / "scheduler")
    side = pipeline.unet.config.sample_size
    settings = {
        "scheduler": type(pipeline.scheduler).__name__,
        "latent": [pipeline.unet.config.in_channels, side, side],
    }
    (folder / "settings.json").write_text(json.dumps(settings))


def compile_pipeline(name: str, folder: Path, precision: Literal["fp32", "fast"], verify: bool = True) -> None:
    pipeline = load_pipeline(name)
    folder.mkdir(parents=True, exist_ok=True)
    for part, (module, inputs) in parts_of(pipeline).items():
        print(cleave.compile(export(module, inputs), folder / f"{part}.onnx", precision=precision, verify=verify))
    save_settings(pipeline, folder)


class Pipeline:
    def __init__(self, folder: Path, open_model: Callable[[Path], Runner] = cleave.Session) -> None:
        self.settings = json.loads((folder / "settings.json").read_text())
        self.tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
        self.scheduler = getattr(diffusers, self.settings["scheduler"]).from_pretrained(folder / "scheduler")
        self.models = {part: open_model(folder / f"{part}.onnx") for part in PARTS}

    def run(self, part: str, **inputs: object) -> torch.Tensor:
        (result,) = self.models[part].run(inputs).values()
        return torch.from_numpy(result)

    def generate(self, prompts: list[str], steps: int, guidance: float = 7.5, seed: int = 0) -> np.ndarray:
        """Returns [prompts, height, width, 3], from 0 to 1."""
        texts = [""] * len(prompts) + prompts
        ids = self.tokenizer(texts, padding="max_length", truncation=True, return_tensors="np").input_ids
        context = self.run("text_encoder", ids=ids)

        self.scheduler.set_timesteps(steps)
        noise = torch.randn(len(prompts), *self.settings["latent"], generator=torch.Generator().manual_seed(seed))
        latent = noise * self.scheduler.init_noise_sigma
        for timestep in self.scheduler.timesteps:
            twice = self.scheduler.scale_model_input(torch.cat([latent, latent]), timestep)
            blind, prompted = self.run("unet", latent=twice, timestep=timestep.float()[None], context=context).chunk(2)
            latent = self.scheduler.step(blind + guidance * (prompted - blind), timestep, latent).prev_sample

        # One at a time, since the decoder's activations are the largest of all.
        images = torch.cat([self.run("vae", latent=one[None]) for one in latent])
        return (images / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pipeline")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("-o", dest="output", type=Path, default=Path("picture.png"), help="several go side by side")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=["fp32", "fast"], default="fp32")
    parser.add_argument("--compiled", type=Path, help="the compiled pipeline's folder; by default NAME.PRECISION")
    arguments = parser.parse_args()

    folder = arguments.compiled or Path(f"{Path(arguments.pipeline).name}.{arguments.precision}")
    if not (folder / "settings.json").exists():
        compile_pipeline(arguments.pipeline, folder, arguments.precision)
        gc.collect()
    images = Pipeline(folder).generate(arguments.prompts, arguments.steps, seed=arguments.seed)
    Image.fromarray((255 * np.hstack(list(images))).round().astype(np.uint8)).save(arguments.output)


if __name__ == "__main__":
    main()
