"""Gives an optimiser small models that are easy to break, and others that it must shrink.

    run.py [--only NAME] [--kernels LIBRARY] -- build/bin/cleave compile {in} -o {out} --target onnx

Each case of cases/ runs as it is, without node names, with one name for all nodes, and with an inner value as a further
output. It prints a line for each failure. A case is added to its family's module, under the decorator `trap`.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from case import Case, load_cases
from judge import Failure, Trial, judge
from launch import Tool
from variants import VARIANTS


def failures_of(case: Case, tool: Tool) -> Iterator[str]:
    for variant, make in VARIANTS.items():
        if (original := make(case.model)) is None:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                judge(Trial(case, variant, original, tool, Path(folder)))
            except Failure as failure:
                yield f"{failure.kind} {case.name} [{variant}]: {failure}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--only", metavar="NAME", default="", help="the cases whose name contains this")
    parser.add_argument("--kernels", metavar="LIBRARY", help="run the results with it, and do not count their nodes")
    arguments = parser.parse_args()
    tool = Tool(tuple(arguments.command), arguments.kernels)
    cases = [case for case in load_cases(Path(__file__).with_name("cases")) if arguments.only in case.name]
    failures = [failure for case in cases for failure in failures_of(case, tool)]
    print(*failures, f"{len(cases)} cases, {len(failures)} failures", sep="\n")
    return 1 if failures or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
