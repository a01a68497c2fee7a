"""A small random language model in a folder, spelled as onnxruntime-genai's builder spells one."""

import json

import numpy as np
import onnxruntime_genai as genai
from support import make_model, noise, save

VOCABULARY, WIDTH, HEADS, KV_HEADS, HEAD_SIZE, LAYERS, CONTEXT = 270, 128, 4, 2, 32, 2, 512
END = 256


def layer(i, attention):
    return f"""
        n{i} = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1>(s{i}, gain)  [qkv{i}] qkv{i} = MatMul(n{i}, wqkv{i})
        a{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={KV_HEADS}, do_rotary=1{attention}>
            (qkv{i}, , , "past_key_values.{i}.key", "past_key_values.{i}.value", last, total, cos, sin)
        [out{i}] o{i} = MatMul(a{i}, wo{i})  r{i} = Add(s{i}, o{i})
        m{i} = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1>(r{i}, gain)
        g{i} = MatMul(m{i}, wg{i})  u{i} = MatMul(m{i}, wu{i})  open{i} = Sigmoid(g{i})  swish{i} = Mul(g{i}, open{i})
        h{i} = Mul(swish{i}, u{i})  [down{i}] d{i} = MatMul(h{i}, wd{i})  s{i + 1} = Add(r{i}, d{i})"""


def decoder(attention="", tied=True):
    def caches(prefix, length):
        names = (f"{prefix}.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value"))
        return ", ".join(f'float[batch,{KV_HEADS},{length},kv_cache_dim] "{name}"' for name in names)

    text = f"""(int64[batch,tokens] input_ids, int64[batch,total] attention_mask, {caches("past_key_values", "past")})
        => (float[batch,tokens,{VOCABULARY}] logits, {caches("present", "total")}) <int64[1] one = {{1}}> {{
        count = ReduceSum<keepdims=0>(attention_mask, one)  less = Sub(count, one)  last = Cast<to=6>(less)
        sizes = Shape<start=1>(attention_mask)  size = Squeeze(sizes)  total = Cast<to=6>(size)
        table = Transpose({"head" if tied else "words"})  [embed] s0 = Gather(table, input_ids)
        {"".join(layer(i, attention) for i in range(LAYERS))}
        end = SimplifiedLayerNormalization<epsilon=1e-5, axis=-1>(s{LAYERS}, gain)
        [head] logits = MatMul(end, head) }}"""
    shapes = {"head": (WIDTH, VOCABULARY)} | ({} if tied else {"words": (WIDTH, VOCABULARY)})
    for i in range(LAYERS):
        shapes |= {f"wqkv{i}": (WIDTH, (HEADS + 2 * KV_HEADS) * HEAD_SIZE), f"wo{i}": (WIDTH, WIDTH)}
        shapes |= {f"wg{i}": (WIDTH, 192), f"wu{i}": (WIDTH, 192), f"wd{i}": (192, WIDTH)}
    weights = {name: noise(*shape, seed=seed) / shape[0] ** 0.5 for seed, (name, shape) in enumerate(shapes.items())}
    angles = np.outer(np.arange(CONTEXT), 1e-4 ** np.linspace(0, 1, HEAD_SIZE // 2)).astype(np.float32)
    constants = weights | {"gain": 1 + noise(WIDTH) / 8, "cos": np.cos(angles), "sin": np.sin(angles)}
    return make_model(text, opset=21, imports=', "com.microsoft": 1', **constants)


def prompt(tokens, past=0, batch=1):
    caches = [f"past_key_values.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
    feed = {name: noise(batch, KV_HEADS, past, HEAD_SIZE, seed=seed) for seed, name in enumerate(caches)}
    ids = np.random.default_rng(0).integers(0, 256, (batch, tokens))
    return feed | {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), np.int64)}


def tokeniser():
    """A token for each byte, under the names that GPT-2 gives them."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    tokens = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    model = {"type": "BPE", "vocab": tokens | {"<|endoftext|>": END}, "merges": []}
    return {"model": model, "added_tokens": [{"id": END, "content": "<|endoftext|>", "special": True}]}


def config():
    caches = {f"past_{kind}_names": f"past_key_values.%d.{kind}" for kind in ("key", "value")}
    presents = {f"present_{kind}_names": f"present.%d.{kind}" for kind in ("key", "value")}
    sizes = {"head_size": HEAD_SIZE, "hidden_size": WIDTH, "num_hidden_layers": LAYERS}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    part = {
        "filename": "model.onnx",
        "session_options": {"provider_options": []},
        "inputs": caches,
        "outputs": presents,
    }
    tokens = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "vocab_size": VOCABULARY}
    model = {"type": "llama", "context_length": CONTEXT, "decoder": part | sizes} | tokens
    return {"model": model, "search": {"max_length": CONTEXT, "past_present_share_buffer": True}}


def write_folder(folder, **options):
    folder.mkdir()
    save(decoder(**options), folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    (folder / "genai_config.json").write_text(json.dumps(config()))
    (folder / "tokenizer.json").write_text(json.dumps(tokeniser()))
    names = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    return folder


def generate(folder, prompts, count, **search):
    """Returns the greedy tokens after each prompt, and the logits of the last step. Shorter prompts are padded."""
    model = genai.Model(str(folder))
    longest = max(map(len, prompts))
    parameters = genai.GeneratorParams(model)
    length = longest + count
    parameters.set_search_options(max_length=length + 1, min_length=length + 1, batch_size=len(prompts), **search)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.array([[*prompt, *[END] * (longest - len(prompt))] for prompt in prompts], np.int32))
    for _ in range(count):
        generator.generate_next_token()
    tokens = [generator.get_sequence(i)[longest:].tolist() for i in range(len(prompts))]
    # The search gives END the lowest float, beside which any error would be small.
    return tokens, np.delete(generator.get_output("logits"), END, axis=-1)
