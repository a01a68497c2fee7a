"""The private memory of a compile must hardly grow with the model's depth."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from support import CLEAVE, make_model, noise, save
from test_int8 import weights, write_samples

WIDTH, HIDDEN = 768, 1024
# Of a block's two matrices, as floats.
BLOCK_MIB = 2 * WIDTH * HIDDEN * 4 >> 20


def peak_mib(*arguments):
    """Sampled, since the system's own record counts mapped files too."""
    # The allocator then treats these tensors as it does a large model's, and keeps none that is freed.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    peak = 0
    with subprocess.Popen([CLEAVE, *arguments, "--threads", "1"], env=environment) as child:
        while child.poll() is None:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak = max(peak, int(found[1]) >> 10)
            time.sleep(0.001)
    assert child.returncode == 0
    return peak


def peak_of_blocks(folder, depth, *options):
    nodes = "".join(
        f"u{i} = MatMul(x{i}, up{i})  h{i} = Relu(u{i})  d{i} = MatMul(h{i}, down{i})  x{i + 1} = Add(x{i}, d{i}) "
        for i in range(depth)
    )
    matrices = {f"up{i}": weights(WIDTH, HIDDEN, i) for i in range(depth)}
    matrices |= {f"down{i}": weights(HIDDEN, WIDTH, i) / 4 for i in range(depth)}
    model = make_model(f"(float[16,{WIDTH}] x0) => (float[16,{WIDTH}] x{depth}) {{{nodes}}}", **matrices)
    source = save(model, folder / f"{depth}.onnx", save_as_external_data=True)
    return peak_mib("compile", source, "-o", folder / "result.onnx", *options)


@pytest.mark.parametrize("precision", ["fp32", "fast"])
def test_bodies_unpack_one_layers_weights_at_a_time(tmp_path, precision):
    """It is too large for the run in which ONNX Runtime's optimiser unpacks them all."""
    depth = 32
    peak = peak_of_blocks(tmp_path, depth, "--precision", precision)
    assert peak < depth * BLOCK_MIB / 2


def test_int4_works_a_layer_at_a_time(tmp_path):
    samples = write_samples(tmp_path / "samples", [{"x0": noise(16, WIDTH, seed=seed)} for seed in range(2)])
    options = "--precision", "int4", "--data", samples, "--max-error", "0.5"
    shallow, deep = (peak_of_blocks(tmp_path, depth, *options) for depth in (2, 14))
    assert deep - shallow < 12 * BLOCK_MIB / 4


def test_the_check_of_exactness_keeps_no_buffer_for_the_next_layer(tmp_path):
    """Without samples nothing else runs the bodies."""
    shallow, deep = (peak_of_blocks(tmp_path, depth, "--precision", "int4") for depth in (1, 4))
    assert deep - shallow < 2 * BLOCK_MIB


def test_the_outputs_of_all_trials_are_not_held_together(tmp_path):
    """As a decoder's caches would be."""
    output_mib = 32
    model = make_model("(float[1,1024] x, float[8192,1] c) => (float[8192,1024] y) { y = Add(x, c) }")
    source = save(model, tmp_path / "model.onnx")
    peaks = []
    for count in (1, 4):
        feeds = [{"x": noise(1, 1024, seed=seed), "c": noise(8192, 1, seed=seed)} for seed in range(count)]
        samples = write_samples(tmp_path / f"samples{count}", feeds)
        peaks.append(peak_mib("compile", source, "-o", tmp_path / "result.onnx", "--data", samples))
    assert peaks[1] - peaks[0] < 1.5 * output_mib
