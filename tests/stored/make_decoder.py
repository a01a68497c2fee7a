"""Made the decoders of this folder, and the file with weights in blocks. Never make them again."""

import tempfile
from pathlib import Path

import decoders
import numpy as np
from make import HERE, cleave, noise, run_model, save
from test_quantised_sources import blocked_model

if __name__ == "__main__":
    decoders.LAYERS = 1
    shape = (1, decoders.KV_HEADS, 5, decoders.HEAD_SIZE)
    step = {"input_ids": np.array([[7, 200]]), "attention_mask": np.ones((1, 7), np.int64)}
    step |= {"past_key_values.0.key": noise(*shape), "past_key_values.0.value": noise(*shape, seed=1)}
    feeds = {"decoder_int4": step, "blocked": {"x": noise(1, 6, 160)}}
    with tempfile.TemporaryDirectory() as folder:
        source = save(decoders.decoder(", local_window_size=4, softcap=3.0"), Path(folder) / "decoder.onnx")
        np.savez(Path(folder) / "text.npz", input_ids=np.arange(200)[None])
        cleave(
            "compile",
            source,
            "-o",
            HERE / "decoder_int4.onnx",
            "--precision",
            "int4",
            "--data",
            Path(folder) / "text.npz",
        )
        cleave(
            "compile", save(blocked_model(zero_points=True), Path(folder) / "blocked.onnx"), "-o", HERE / "blocked.onnx"
        )
    for name, feed in feeds.items():
        # What the bodies give, in a runtime without the kernels.
        np.savez(HERE / f"{name}.npz", expected=run_model(HERE / f"{name}.onnx", feed)[0], **feed)
