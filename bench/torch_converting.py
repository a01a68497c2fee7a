"""Times the way from PyTorch to an ONNX file: cleave on a zoo model's .pt2 form, against torch.onnx.export.

./dev bench torch_converting sd15-unet
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from catalog import CATALOG
from common import ZOO
from compiling import COMPILERS, compile_once
from zoo import FORMS, build, load

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=CATALOG)
    parser.add_argument("--forms", nargs="*", choices=FORMS, default=list(FORMS), help="PyTorch's exporters to time")
    options = parser.parse_args()
    build(options.model, ["pt2"])
    with tempfile.TemporaryDirectory() as scratch:
        source = ZOO / options.model / "pt2" / "model.pt2"
        print("cleave", compile_once(COMPILERS["cleave"], source, Path(scratch) / "cleave"), flush=True)
    entry = load(options.model)
    for form in options.forms:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            start, cpu_start = time.perf_counter(), time.process_time()
            FORMS[form](entry, Path(scratch))
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
            print(f"PyTorch, {form}: {seconds:.1f} s, and {cpu_seconds:.1f} s of CPU time", flush=True)
