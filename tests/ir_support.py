"""Runs and reads OpenVINO IR with OpenVINO's own Python package."""

import sys
from functools import cache
from xml.etree import ElementTree

sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its silent stand-in.

import openvino  # noqa: E402


@cache
def core():
    return openvino.Core()


def load_ir(path, threads=1):
    """A function from a dictionary of arrays to another. With one thread, OpenVINO does not report a run that fails."""
    model = core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads})
    return lambda feed: {port.any_name: array.copy() for port, array in model(feed).items()}


def layers(path):
    return list(ElementTree.parse(path).iter("layer"))


def layer_types(path):
    return [layer.get("type") for layer in layers(path)]


def recorded_options(path):
    return core().read_model(path).get_rt_info(["conversion_parameters"]).astype(dict)
