"""llama.cpp, from the package llama-cpp-python, which compiles it for this CPU."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import THREADS

NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def weights_of(model: Any) -> dict[str, Any]:
    """Rows of the rotary projections stay in PyTorch's order. That changes neither the speed nor the rounding."""
    weights = {"token_embd.weight": model.model.embed_tokens.weight, "output_norm.weight": model.model.norm.weight}
    for index, layer in enumerate(model.model.layers):
        weights |= {f"blk.{index}.{name}.weight": layer.get_submodule(part).weight for part, name in NAMES.items()}
    return weights


def write_gguf(model: Any, path: Path) -> None:
    import gguf

    writer, config = gguf.GGUFWriter(path, "llama"), model.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, weight in weights_of(model).items():
        writer.add_tensor(name, weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def file_for(load_model: Callable[[], Any], precision: str, folder: Path) -> Path:
    import llama_cpp

    whole, result = folder / "f32.gguf", folder / f"{precision}.gguf"
    if not whole.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_gguf(load_model(), whole)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{precision}")
    if not result.exists() and llama_cpp.llama_model_quantize(bytes(whole), bytes(result), options) != 0:
        raise RuntimeError(f"llama.cpp cannot write {result}")
    return result


def with_weights_of(path: Path, model: Any) -> Callable[[np.ndarray], Any]:
    """Gives the PyTorch model the file's rounded weights, and returns what computes its logits."""
    import gguf
    import torch

    weights = weights_of(model)
    for tensor in gguf.GGUFReader(path).tensors:
        weights[tensor.name].copy_(torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)))
    return lambda ids: model(torch.from_numpy(ids)).logits[0]


class Runner:
    def __init__(self, path: Path) -> None:
        import llama_cpp

        llama_cpp.llama_backend_init()
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = 2048, THREADS, THREADS
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        self.context = llama_cpp.llama_init_from_model(model, options)

    def decode(self, *steps: int) -> float:
        import llama_cpp

        start = time.perf_counter()
        for count in steps:
            ids = (llama_cpp.llama_token * count)(*range(count))
            if llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(ids, count)) != 0:
                raise RuntimeError("llama.cpp cannot decode")
            llama_cpp.llama_synchronize(self.context)
        return time.perf_counter() - start

    def seconds(self, past: int, new: int) -> float:
        """For the prompt if `new` is 0, and otherwise for so many tokens after it."""
        import llama_cpp

        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), True)
        for_prompt = self.decode(past)
        return self.decode(*[1] * new) if new else for_prompt
