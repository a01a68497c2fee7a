"""`./dev test gpu`: the answers of results on a real GPU, which the mock cannot give."""

import json
import subprocess

import numpy as np
from support import CLEAVE


def difference(source, result, sizes=None, feed=None):
    """Why the result on the GPU does not answer as the source does on the CPU. It is empty if it does."""
    options = [f"--dim={name}={size}" for name, size in (sizes or {}).items()]
    if feed is not None:
        np.savez(source.with_name("feed.npz"), **feed)
        options += ["--data", source.with_name("feed.npz")]
    command = [CLEAVE, "compare", source, result, "--device=cuda", "--threads=1", "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    verdict = json.loads(done.stdout or "{}")
    if {each["status"] for each in verdict.get("input_sets", [])} == {"verified"}:
        return ""
    return verdict.get("reason") or done.stderr or f"exit status {done.returncode}"
