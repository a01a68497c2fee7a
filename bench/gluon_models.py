"""Compiles Gluon's model zoo, with random weights, and compares the results with MXNet's.

Needs an environment with mxnet 1.9.1 and numpy below 1.24:

    CLEAVE=build/bin/cleave python bench/gluon_models.py [NAME...]

Each model's files, inputs.npz and expected.npz are kept under $CLEAVE_ZOO/gluon-NAME.
"""

import os
import sys
from pathlib import Path

import numpy as np
from common import ZOO
from translated import check

NAMES = "alexnet densenet121 inceptionv3 mobilenetv2_1.0 resnet18_v1 resnet50_v2 squeezenet1.1 vgg11_bn".split()


def build(name: str, home: Path) -> None:
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # oneDNN's graph rewriter changes results.
    import mxnet as mx

    mx.random.seed(0)
    network = mx.gluon.model_zoo.vision.get_model(name)
    network.initialize(mx.init.MSRAPrelu("in"))
    network.hybridize()
    side = 299 if name == "inceptionv3" else 224
    image = mx.nd.random.normal(shape=(1, 3, side, side))
    network(image)
    for parameter in network.collect_params().values():
        if len(parameter.shape) == 1:
            low, high = (0.7, 1.1) if parameter.name.endswith(("gamma", "var")) else (-0.1, 0.1)
            parameter.set_data(mx.nd.random.uniform(low, high, parameter.shape))
    home.mkdir(parents=True, exist_ok=True)
    network.export(str(home / "model"))
    output = mx.sym.load(str(home / "model-symbol.json")).list_outputs()[0]
    np.savez(home / "inputs.npz", data=image.asnumpy())
    np.savez(home / "expected.npz", **{output: network(image).asnumpy()})


if __name__ == "__main__":
    passed = True
    for model_name in sys.argv[1:] or NAMES:
        folder = ZOO / f"gluon-{model_name}"
        if not (folder / "expected.npz").exists():
            build(model_name, folder)
        passed &= check(folder, "model-symbol.json")
    sys.exit(not passed)
