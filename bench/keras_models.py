"""Compiles Keras' applications, with random weights, and compares the results with TensorFlow's.

Needs an environment with tensorflow-cpu, tf2onnx and onnxruntime:

    CLEAVE=build/bin/cleave python bench/keras_models.py [--race] [NAME...]

Each model's SavedModel, inputs.npz and expected.npz are kept under $CLEAVE_ZOO/keras-NAME.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import CLEAVE, ZOO
from translated import check

NAMES = "ResNet50 MobileNetV2 MobileNetV3Large EfficientNetB0 DenseNet121 InceptionV3 NASNetMobile ConvNeXtTiny".split()


def build(name: str, home: Path) -> None:
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(
                random.uniform(0.5, 1, weight.shape) if "gamma" in weight.path else random.normal(0, 0.1, weight.shape)
            )
    # With their initial statistics the signal fades, and any translation would pass. One training pass sets them.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    images = random.uniform(0, 255, (3, *(size or 224 for size in model.input_shape[1:]))).astype(np.float32)
    model(images, training=True)
    model.export(home / "saved_model", verbose=False)
    np.savez(home / "inputs.npz", **{model.inputs[0].name: images[:1]})
    np.savez(home / "expected.npz", output_0=model(images[:1]).numpy())


def race(home: Path) -> None:
    import onnx

    source, result = str(home / "saved_model"), str(home / "raced.onnx")
    ours = [CLEAVE, "compile", source, "-o", result, "--target", "onnx"]
    theirs = [sys.executable, "-m", "tf2onnx.convert", "--saved-model", source, "--output", result]
    for tool, command in (("cleave", ours), ("cleave --no-verify", [*ours, "--no-verify"]), ("tf2onnx", theirs)):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        print(f"  {tool}: {time.perf_counter() - start:.2f} s, {len(onnx.load(result).graph.node)} nodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--race", action="store_true", help="time the conversion against tf2onnx instead")
    arguments = parser.parse_args()
    passed = True
    for model_name in arguments.names:
        folder = ZOO / f"keras-{model_name}"
        if not (folder / "expected.npz").exists():
            build(model_name, folder)
        if arguments.race:
            race(folder)
        else:
            passed &= check(folder, "saved_model")
    sys.exit(not passed)
