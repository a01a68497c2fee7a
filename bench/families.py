"""Small random models of several families, from onnxruntime-genai's builder, must give their source's tokens in fp32.

    ./dev bench families

Each is also compiled at int8 and int4, for its divergence. Exits 1 if any differs or fails.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import CLEAVE

SIZES = {
    "vocab_size": 1000,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.08,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LONG_ROTARY = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16, "rope_theta": 1e4}
WINDOWS = {"head_dim": 32, "sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
# By a name of ours: transformers' name of the family, and the settings that it needs.
FAMILIES: dict[str, tuple[str, dict[str, object]]] = {
    "llama": ("llama", {}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 64}),
    "gemma2": ("gemma2", WINDOWS),
    "phi2": ("phi", {"partial_rotary_factor": 0.5, "num_key_value_heads": 6}),
    "phi3": ("phi3", {"max_position_embeddings": 4096}),
    "phi4-mini": ("phi3", {"original_max_position_embeddings": 256, "rope_parameters": LONG_ROTARY}),
}


def build(family: str, settings: dict[str, object], folder: Path) -> Path:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | settings)).save_pretrained(folder / "torch")
    # The builder wants one, but no text is used.
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder / "torch")
    options = ["-i", folder / "torch", "-o", folder / "source", "-p", "fp32", "-e", "cpu", "-c", folder / "cache"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", *map(str, options)]
    subprocess.run([*builder, "--extra_options", "hf_token=false"], check=True, capture_output=True, text=True)
    return folder / "source"


def generate(folder: Path, count: int = 150) -> list[int]:
    import onnxruntime_genai as genai

    prompt = np.arange(10, 50)
    model = genai.Model(str(folder))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=prompt.size + count, min_length=prompt.size + count, do_sample=False)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    return list(generator.get_sequence(0))


def check(name: str, folder: Path) -> bool:
    source = build(*FAMILIES[name], folder)
    (folder / "samples").mkdir()
    for seed in range(8):
        np.savez(folder / "samples" / f"{seed}.npz", input_ids=np.random.default_rng(seed).integers(3, 1000, (1, 200)))
    expected = generate(source)
    reports = {}
    for precision in ("fp32", "int8", "int4"):
        options = [
            "-o",
            folder / precision,
            "--precision",
            precision,
            "--data",
            folder / "samples",
            "--strict",
            "--json",
        ]
        command = [CLEAVE, "compile", source, *options]
        output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
        (reports[precision],) = json.loads(output)["models"]
        generate(folder / precision, 5)
    is_same = generate(folder / "fp32") == expected
    divergences = ", ".join(f"{each} {reports[each]['quantisation']['error']:.1e}" for each in ("int8", "int4"))
    print(f"{name}: {'the same' if is_same else 'OTHER'} tokens; KL {divergences}; {reports['fp32']['fused']}")
    return is_same


def main() -> int:
    passed = []
    for name in sys.argv[1:] or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            try:
                passed.append(check(name, Path(folder)))
            except subprocess.CalledProcessError as failure:
                print(f"{name}: FAILED: {failure.stderr[-600:]}")
                passed.append(False)
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
