"""The zoo's models: each is a PyTorch module with one output, and inputs of the size that people run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from lambda_unet import LambdaUNet
from torch import Tensor, nn


@dataclass
class Entry:
    module: nn.Module
    inputs: dict[str, Tensor]
    output: str
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)


class Call(nn.Module):
    """Gives a library model positional inputs and a single tensor as its result."""

    def __init__(self, model: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.m, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.m, *inputs)


def randomised(model: nn.Module) -> nn.Module:
    """Fresh models have zero biases and unit scales, which would hide most fusion bugs."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith(("bias", "running_mean")):
                tensor.normal_(0, 0.1)
            elif name.endswith(("weight", "running_var")) and tensor.dim() == 1:
                tensor.uniform_(0.5, 1.5)
    return model


def photo(side: int) -> Tensor:
    """Noise at several scales, so that neighbouring pixels agree as they do in a picture."""
    layers = (torch.randn(1, 3, cells, cells) for cells in (4, 14, 56))
    return sum(nn.functional.interpolate(x, size=side, mode="bicubic") for x in layers) / 1.7


def text(repo: str, tokens: int) -> dict[str, Tensor]:
    from transformers import AutoTokenizer

    sentence = (
        "A compiler that changes the answer is worse than one that changes nothing, so every rewrite is checked. "
    )
    ids = AutoTokenizer.from_pretrained(repo)(sentence * 40, return_tensors="pt", truncation=True, max_length=tokens)
    mask = ids["attention_mask"]
    mask[:, -5:] = 0
    return {"input_ids": ids["input_ids"], "attention_mask": mask}


def diffusion_unet(side: int, context: int, **config: object) -> Entry:
    from diffusers import UNet2DConditionModel

    model = randomised(UNet2DConditionModel(sample_size=side, cross_attention_dim=context, **config))
    inputs = {
        "latent": torch.randn(1, 4, side, side),
        "timesteps": torch.tensor([901.0]),
        "context": torch.randn(1, 77, context),
    }
    dynamic = {"latent": {0: "batch", 2: "height", 3: "width"}, "context": {0: "batch"}}
    return Entry(Call(model, lambda m, *x: m(*x).sample), inputs, "noise", dynamic)


def clip_text_encoder() -> Entry:
    from transformers import CLIPTextConfig, CLIPTextModel

    model = randomised(CLIPTextModel(CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)))
    inputs = {"input_ids": torch.randint(0, 49408, (1, 77), dtype=torch.int32)}
    return Entry(Call(model, lambda m, ids: m(ids).last_hidden_state), inputs, "context", {"input_ids": {0: "batch"}})


def tiny_unet(classic: bool) -> Entry:
    """`classic` spells attention with baddbmm, as diffusers did before PyTorch 2."""
    from diffusers.models.attention_processor import AttnProcessor

    entry = diffusion_unet(
        16,
        32,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    )
    if classic:
        entry.module.m.set_attn_processor(AttnProcessor())
    return entry


def vae_decoder(side: int, widths: list[int]) -> Entry:
    from diffusers import AutoencoderKL

    vae = randomised(
        AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * len(widths),
            block_out_channels=widths,
            up_block_types=["UpDecoderBlock2D"] * len(widths),
            layers_per_block=2,
        )
    )
    dynamic = {"latent": {0: "batch", 2: "height", 3: "width"}}
    return Entry(
        Call(nn.Sequential(vae.post_quant_conv, vae.decoder), lambda m, x: m(x)),
        {"latent": torch.randn(1, 4, side, side)},
        "image",
        dynamic,
    )


def lambda_unet(widths: tuple[int, ...], side: int, context: int) -> Entry:
    inputs = {
        "latent": torch.randn(1, 9, side, side),
        "timesteps": torch.tensor([901.0]),
        "context": torch.randn(1, 10, context),
    }
    return Entry(Call(randomised(LambdaUNet(widths, side, context)), lambda m, *x: m(*x)), inputs, "noise")


def resnet(name: str) -> Entry:
    import timm

    return Entry(
        Call(timm.create_model(name, pretrained=True), lambda m, x: m(x)),
        {"image": photo(224)},
        "logits",
        {"image": {0: "batch"}},
    )


def vit(repo: str) -> Entry:
    from transformers import AutoModelForImageClassification

    return Entry(
        Call(AutoModelForImageClassification.from_pretrained(repo), lambda m, x: m(x).logits),
        {"image": photo(224)},
        "logits",
        {"image": {0: "batch"}},
    )


def transformer(repo: str, tokens: int, **options: object) -> Entry:
    from transformers import AutoModel

    def hidden(model: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    model = AutoModel.from_pretrained(repo, dtype=torch.float32, **options)
    axes = {0: "batch", 1: "tokens"}
    return Entry(Call(model, hidden), text(repo, tokens), "hidden", {"input_ids": axes, "attention_mask": axes})


def whisper_encoder(repo: str) -> Entry:
    from transformers import WhisperModel

    return Entry(
        Call(WhisperModel.from_pretrained(repo).encoder, lambda m, x: m(x).last_hidden_state),
        {"mel": torch.randn(1, 80, 3000) / 2},
        "hidden",
    )


# Diffusion models have the published architectures and random weights. All others are trained, from Hugging Face.
CATALOG: dict[str, Callable[[], Entry]] = {
    "sd15-unet": lambda: diffusion_unet(64, 768),
    "sd15-vae": lambda: vae_decoder(64, [128, 256, 512, 512]),
    "sd15-text": clip_text_encoder,
    "lambda-unet": lambda: lambda_unet((320, 640, 1280), 64, 3072),
    "resnet50": lambda: resnet("resnet50.a1_in1k"),
    "vit-base": lambda: vit("google/vit-base-patch16-224"),
    "bert-base": lambda: transformer("google-bert/bert-base-uncased", 128),
    "smollm2": lambda: transformer("HuggingFaceTB/SmolLM2-135M-Instruct", 256, use_cache=False),
    "whisper-encoder": lambda: whisper_encoder("openai/whisper-base"),
    "tiny-unet": lambda: tiny_unet(classic=False),
    "tiny-unet-classic": lambda: tiny_unet(classic=True),
    "tiny-vae": lambda: vae_decoder(8, [32, 64]),
    "tiny-lambda-unet": lambda: lambda_unet((32, 64), 16, 64),
}
