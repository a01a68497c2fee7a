"""Random graphs give the same answers after compiling without verification.

For a longer search: python tests/test_random_graphs.py --count 20000 --target cpu
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from random_graphs.generator import generate
from support import cleave, open_session, save

# A share of the output's largest magnitude, or of 1 where that is smaller: a difference of equal values is all noise.
TOLERANCES = {np.float16: 1e-2, np.float32: 2e-5, np.float64: 1e-11}


def distance(actual, expected):
    """The largest difference, in tolerances."""
    worst = 0.0
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (
            f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        )
        error = np.abs(np.nan_to_num(got.astype(float), nan=np.inf) - want).max(initial=0)
        worst = max(worst, error / (TOLERANCES[want.dtype.type] * np.abs(want.astype(float)).max(initial=1)))
    return worst


def is_sensitive(source, feed, expected, found):
    """Whether the source itself moves by a tenth as much when its inputs move by a rounding error or two."""
    numbers = np.random.default_rng(0)
    for _ in range(8):
        nudges = {name: 1 + np.finfo(x.dtype).eps * numbers.uniform(-2, 2, x.shape) for name, x in feed.items()}
        nudged = {name: np.array(x * nudges[name], x.dtype) for name, x in feed.items()}
        if distance(source.run(None, nudged), expected) > found / 10:
            return True
    return False


def run_source(path, feeds):
    """The session, and the feeds on which it runs and stays finite, each with its outputs."""
    runs = []
    try:
        session = open_session(path)
    except Exception:  # The runtime lacks a kernel for this type.
        return None, runs
    for feed in feeds:
        try:
            outputs = session.run(None, feed)
        except Exception:  # Some node refuses a size of 0.
            continue
        if all(np.isfinite(output).all() for output in outputs):
            runs.append((feed, outputs))
    return session, runs


def check(seed, target, folder):
    """Raises if the compiled graph is invalid or answers differently. Otherwise says how far it was checked."""
    model, feeds = generate(seed)
    source_path, result_path = save(model, folder / "source.onnx"), folder / "result.onnx"
    source, runs = run_source(source_path, feeds)
    if not runs:
        return "does not run"
    cleave("compile", source_path, "-o", result_path, "--target", target, "--no-verify", "--quiet")
    onnx.checker.check_model(result_path, full_check=True)
    result = open_session(result_path, kernels=target == "cpu")
    verdict = "same"
    for feed, expected in runs:
        found = distance(result.run(None, feed), expected)
        if found > 1:
            assert is_sensitive(source, feed, expected, found), f"the outputs differ by {found:.3g} tolerances"
            verdict = "ill-conditioned"
    return verdict


def search(seeds, target):
    verdicts, failures = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            try:
                verdicts[check(seed, target, Path(folder))] += 1
            except Exception as error:
                failures.append(f"seed {seed}: {str(error).strip()[-300:]}")
    return verdicts, failures


@pytest.mark.parametrize(("target", "seeds"), [("onnx", range(400)), ("cpu", range(400, 700))])
def test_random_graphs_keep_their_answers(target, seeds):
    verdicts, failures = search(seeds, target)
    assert not failures
    assert verdicts["same"] > 0.85 * len(seeds)


def main():
    parser = argparse.ArgumentParser(description="Compiles random graphs and compares their answers.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--target", choices=["onnx", "cpu"], default="onnx")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="check only the first seed, and leave its files here"
    )
    arguments = parser.parse_args()
    if arguments.keep:
        print(check(arguments.first, arguments.target, arguments.keep))
        return 0
    verdicts, failures = search(range(arguments.first, arguments.first + arguments.count), arguments.target)
    print(*failures, f"{dict(verdicts)}, {len(failures)} failed", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
