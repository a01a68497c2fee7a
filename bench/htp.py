"""Measures `split --precision w8a16` against ONNX Runtime's own recipe for the HTP, on Qualcomm's simulator.

    ./dev bench htp [MODEL...] [--min-db DB]

Both calibrate on the same four samples, and run on a fifth with the fallback to the CPU turned off. The figure is
signal over error, against the fp32 source on the CPU. No real device takes part.
"""

import argparse
import json
import logging
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from common import CLEAVE, ZOO, Row, last_line, open_session
from race import exported
from samples import NORMALISATION, Feed, samples

MODELS = ["tiny-unet", "tiny-vae", "resnet50", "tiny-lambda-unet"]
CALIBRATION_TIMESTEPS = (999, 666, 333, 1)


def feeds_for(name: str) -> tuple[list[Feed], Feed]:
    """The samples to calibrate on, and the one to measure on. A diffusion model's own inputs are noise."""
    if name in NORMALISATION:
        return samples(name, "calibration", 4), samples(name, "test", 1)[0]
    test = dict(np.load(ZOO / name / "inputs.npz"))
    random = np.random.default_rng(0)
    calibration = []
    for timestep in CALIBRATION_TIMESTEPS:
        feed = {key: random.standard_normal(array.shape, np.float32) for key, array in test.items()}
        if "timesteps" in feed:
            feed["timesteps"] = np.array([timestep], np.float32)
        calibration.append(feed)
    return calibration, test


def with_fixed_shapes(source: Path, feed: Feed, path: Path) -> Path:
    model = onnx.load(source)
    for declared in model.graph.input:
        for dim, size in zip(declared.type.tensor_type.shape.dim, feed[declared.name].shape, strict=True):
            dim.dim_value = size
    onnx.save(model, path)
    return path


def quantise_by_recipe(source: Path, feeds: list[Feed], folder: Path) -> Path:
    """With per-channel int8 weights. A LayerNormalization's gain gets uint8, since the HTP refuses int8 there."""
    import onnxruntime
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    class Reader(CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds: Iterator[Feed] = iter(feeds)

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    folded, fused, result = folder / "folded.onnx", folder / "fused.onnx", folder / "recipe.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    prepared = fused if qnn_preprocess_model(folded, fused) else folded
    norms = [node for node in onnx.load(prepared).graph.node if node.op_type == "LayerNormalization"]
    config = get_qnn_qdq_config(
        prepared,
        Reader(),
        activation_type=QuantType.QUInt16,
        weight_type=QuantType.QInt8,
        per_channel=True,
    )
    for norm in norms:
        config.extra_options["TensorQuantOverrides"][norm.input[1]] = [{"quant_type": QuantType.QUInt8}]
    quantize(prepared, result, config)
    return result


def cleave(*arguments: str | Path) -> str:
    result = subprocess.run([CLEAVE, *arguments, "--quiet"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(last_line(result.stderr))
    return result.stdout


def db_on_simulator(model: Path, expected: np.ndarray, folder: Path, *options: str) -> float:
    cleave("run", model, "--data", folder / "test.npz", "-o", folder / "out.npy", *options)
    error = np.load(folder / "out.npy").astype(np.float64) - expected
    return round(float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(error))), 1)


def measure(name: str, folder: Path, options: list[str]) -> Row:
    source = exported(name, "legacy")
    calibration, test = feeds_for(name)
    (folder / "samples").mkdir()
    for index, feed in enumerate(calibration):
        np.savez(folder / "samples" / f"{index}.npz", allow_pickle=False, **feed)
    np.savez(folder / "test.npz", allow_pickle=False, **test)
    fixed = with_fixed_shapes(source, test, folder / "fixed.onnx")
    expected = open_session(source, kernels=False, optimise=False).run(None, test)[0]

    manifest = folder / "split" / "model.json"
    flags = ["--precision", "w8a16", "--data", str(folder / "samples"), "--json", *options]
    report = json.loads(cleave("split", fixed, "-o", manifest, *flags))
    nodes = [(segment["device"], segment["nodes"]) for segment in report["segments"]]
    layers = [layer["format"] for layer in report["quantisation"]["layers"]]
    row: Row = {
        "model": name,
        "dB": db_on_simulator(manifest, expected, folder),
        "kB": sum(path.stat().st_size for path in manifest.parent.glob("model.s[0-9]*")) // 1000,
        "segments": len(nodes),
        "nodes on the HTP": f"{sum(n for device, n in nodes if device == 'htp') / sum(n for _, n in nodes):.1%}",
        "layers at w8a16": layers.count("w8a16"),
        "at w16a16": layers.count("w16a16"),
        "nodes at fp16": layers.count("fp16"),
    }
    recipe = quantise_by_recipe(fixed, calibration, folder)
    row["recipe's kB"] = recipe.stat().st_size // 1000
    try:
        row["recipe's dB"] = db_on_simulator(recipe, expected, folder, "--device", "htp")
    except RuntimeError as failure:
        row["recipe's dB"] = str(failure)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--min-db", help="for cleave; by default its own")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The recipe warns of each tensor that it passes over.
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            row = measure(name, Path(folder), ["--min-db", arguments.min_db] if arguments.min_db else [])
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
