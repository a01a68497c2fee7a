"""Generates text with a decoder that has a key-value cache, from its source and from cleave's compiled form.

Prints the time of each new token, and exits 1 unless both choose the same tokens.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import CLEAVE, ZOO, describe_machine, open_session

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A compiler that changes the answer is worse than one that changes nothing, because"


def export(path: Path, dynamo: bool) -> None:
    """Inputs: ids, mask, then a key and a value for each layer. Outputs: logits, then the longer keys and values."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
            cache = DynamicCache()
            for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, index)
            logits = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache, logits_to_keep=1).logits
            return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]

    step = Step().eval()
    config = step.model.config
    past = [torch.randn(1, config.num_key_value_heads, 5, config.head_dim) for _ in range(2 * config.num_hidden_layers)]
    inputs = (torch.ones(1, 3, dtype=torch.long), torch.ones(1, 8, dtype=torch.long), past)
    names = [f"past_{index}" for index in range(len(past))]
    free = torch.export.Dim.AUTO
    options = (
        {"dynamic_shapes": ({1: free}, {1: free}, [{2: free}] * len(past))}
        if dynamo
        else {"dynamic_axes": {"ids": {1: "new"}, "mask": {1: "all"}} | {name: {2: "past"} for name in names}}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(step, inputs, path, dynamo=dynamo, input_names=["ids", "mask", *names], **options)


def generate(model: Path, kernels: bool, prompt: list[int], count: int) -> tuple[list[int], float]:
    """Greedy. Returns the new tokens, and the median milliseconds of a step."""
    session = open_session(model, kernels)
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[2:]}
    tokens, unread, times = list(prompt), prompt, []
    for _ in range(count):
        feed = {"ids": np.array([unread]), "mask": np.ones((1, len(tokens)), np.int64), **cache}
        start = time.perf_counter()
        logits, *present = session.run(None, feed)
        times.append(time.perf_counter() - start)
        cache = dict(zip(cache, present, strict=True))
        unread = [int(logits[0, -1].argmax())]
        tokens += unread
    return tokens[len(prompt) :], 1000 * statistics.median(times[1:])


def main() -> int:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=["legacy", "dynamo"], default="legacy")
    parser.add_argument("--tokens", type=int, default=100)
    arguments = parser.parse_args()
    source = ZOO / "smollm2-decoder" / arguments.form / "model.onnx"
    if not source.exists():
        export(source, arguments.form == "dynamo")
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer(PROMPT)["input_ids"]

    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(dir=ZOO) as scratch:
        compiled = Path(scratch) / "cleave.onnx"
        subprocess.run([CLEAVE, "compile", source, "-o", compiled], check=True)
        expected, source_ms = generate(source, False, prompt, arguments.tokens)
        tokens, compiled_ms = generate(compiled, True, prompt, arguments.tokens)
    print(f"{PROMPT}{tokenizer.decode(tokens)}")
    print(f"ms a token: {source_ms:.1f} from the source, {compiled_ms:.1f} compiled")
    print("the same tokens" if tokens == expected else f"OTHER TOKENS than the source's: {tokenizer.decode(expected)}")
    return int(tokens != expected)


if __name__ == "__main__":
    sys.exit(main())
