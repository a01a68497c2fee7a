"""Holds the .pt2 reader against PyTorch's own samples for each operator (OpInfo).

    ./dev bench torch_operators [NAME...] [--samples 8] [--dtype float32] [--core]

Programs are kept under $CLEAVE_ZOO/operators, so a second sweep only compiles and runs. It fails if a result is wrong
or cleave crashes. An operator that cleave refuses, or that ONNX Runtime has no kernel for, is only counted.
"""

import argparse
import json
import logging
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from common import ZOO
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch_cases import PASSED, check_case, save_case, summarise

# Their results are uninitialised or random, or they need a GPU.
UNPREDICTABLE = ["empty", "rand", "normal", "bernoulli", "multinomial", "dropout", "rrelu", "uniform", "cauchy"]
UNPREDICTABLE += ["exponential", "geometric", "fractional", "lowrank", "jiterator", "resize", "multi_head"]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Samples(torch.nn.Module):
    """Calls one operator on several samples, since exporting costs more for each program than for each node."""

    def __init__(self, operator: Any, samples: list[Any]) -> None:
        super().__init__()
        self.operator = operator.op
        self.trees = [tree_flatten((sample.input, sample.args, sample.kwargs)) for sample in samples]

    def each(self, inputs: list[torch.Tensor]) -> list[list[torch.Tensor]]:
        unused, results = iter(inputs), []
        for leaves, spec in self.trees:
            filled = [next(unused) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            first, arguments, keywords = tree_unflatten(filled, spec)
            results.append(tensors_in(self.operator(first, *arguments, **keywords)))
        return results

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return tensors_in(self.each(inputs))


def is_plain(operator: Any, sample: Any) -> bool:
    """Whether it takes and gives only dense tensors of real numbers, which NumPy can hold."""
    try:
        inputs = tensors_in((sample.input, sample.args, sample.kwargs))
        outputs = Samples(operator, [sample])([x.clone() for x in inputs])
        return bool(outputs) and all(x.numpy().dtype.kind != "c" for x in inputs + outputs)
    except Exception:
        return False


def export(operator: Any, folder: Path, options: argparse.Namespace) -> list[int]:
    """Returns the number of outputs of each sample; nothing if PyTorch cannot export them."""
    torch.manual_seed(0)
    samples = list(operator.sample_inputs("cpu", getattr(torch, options.dtype)))
    spread = samples[:: max(1, len(samples) // options.samples)][: options.samples]
    chosen = [sample for sample in spread if is_plain(operator, sample)]
    module = Samples(operator, chosen)
    inputs = [x.clone(memory_format=torch.contiguous_format) for leaves, _ in module.trees for x in tensors_in(leaves)]
    try:
        results = module.each([x.clone() for x in inputs])
        program = torch.export.export(module, ([x.clone() for x in inputs],))
        save_case(folder, program.run_decompositions() if options.core else program, [(inputs, tensors_in(results))])
    except Exception:
        return []
    return [len(result) for result in results]


def export_all(home: Path, options: argparse.Namespace) -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    for operator in op_db:
        name = operator.full_name
        if name in ("topk", "kthvalue") and "float" not in options.dtype:
            continue  # Which of two equal elements they pick is not defined.
        is_wanted = name in options.names if options.names else not any(word in name for word in UNPREDICTABLE)
        if not is_wanted or not operator.supports_dtype(getattr(torch, options.dtype), "cpu"):
            continue
        (home / name).mkdir(parents=True, exist_ok=True)
        if not (home / name / "samples.json").exists():
            (home / name / "samples.json").write_text(json.dumps(export(operator, home / name, options)))


def check(folder: Path) -> list[tuple[str, str]]:
    """One verdict for each sample. They are tried one by one only if they fail together."""
    counts = json.loads((folder / "samples.json").read_text())
    if not counts or check_case(folder)[0] == PASSED:
        return [(PASSED, "")] * len(counts)
    starts = [sum(counts[:i]) for i in range(len(counts))]
    names = [[f"output_{start + i}" for i in range(count)] for start, count in zip(starts, counts, strict=True)]
    return [check_case(folder, outputs) for outputs in names]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="OpInfo names; by default all")
    parser.add_argument("--samples", type=int, default=8, help="the most for each operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--core", action="store_true", help="decompose to Core ATen before saving")
    parser.add_argument("--no-export", action="store_true", help="check only the programs that are there")
    options = parser.parse_args()
    home = ZOO / "operators" / f"{options.dtype}-{options.samples}{'-core' * options.core}"
    if not options.no_export:
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)
        torch.set_num_threads(1)
        export_all(home, options)

    verdicts: Counter[str] = Counter()
    whole_operators: Counter[bool] = Counter()
    for index in sorted(home.glob("*/samples.json")):
        results = check(index.parent) if index.parent.name in options.names or not options.names else []
        verdicts.update(verdict for verdict, _ in results)
        faults = {verdict: detail for verdict, detail in results if verdict != PASSED}
        whole_operators[not faults] += bool(results)
        for verdict, detail in faults.items():
            print(f"{verdict:9} {index.parent.name}: {detail}", flush=True)
    print(f"{whole_operators[True]} of {whole_operators.total()} operators pass on every sample")
    return summarise(verdicts)


if __name__ == "__main__":
    sys.exit(main())
