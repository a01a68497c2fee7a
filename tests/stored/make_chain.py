"""Made the decoder of this folder whose layers are a Chain. Never make it again."""

import tempfile
from pathlib import Path

import decoders
import numpy as np
from make import HERE, cleave, noise, run_model, save

if __name__ == "__main__":
    decoders.LAYERS = 1
    shape = (1, decoders.KV_HEADS, 40, decoders.HEAD_SIZE)
    feed = {"input_ids": np.array([[7, 200]]), "attention_mask": np.ones((1, 42), np.int64)}
    for seed, kind in enumerate(("key", "value")):
        feed[f"past_key_values.0.{kind}"] = noise(*shape, seed=seed)
    result = HERE / "decoder_chain.onnx"
    with tempfile.TemporaryDirectory() as folder:
        source = save(decoders.decoder(), Path(folder) / "decoder.onnx")
        np.savez(Path(folder) / "text.npz", input_ids=np.arange(200)[None])
        cleave("compile", source, "-o", result, "--precision", "int4", "--data", Path(folder) / "text.npz")
    # What the bodies give, in a runtime without the kernels.
    np.savez(result.with_suffix(".npz"), expected=run_model(result, feed)[0], **feed)
