"""Small graphs that optimisers tend to break. With verification off, the rules must be right on their own."""

import subprocess
import sys

import pytest
from support import CLEAVE, ROOT, kernels_path


# In a process of its own, because a child's peak memory starts from its parent's.
def run_traps(*arguments):
    command = [sys.executable, ROOT / "tests" / "traps" / "run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_no_trap_springs(target):
    kernels = ["--kernels", kernels_path()] if target == "cpu" else []
    done = run_traps(*kernels, "--", CLEAVE, "compile", "{in}", "-o", "{out}", "--target", target, "--no-verify")
    assert done.returncode == 0, done.stdout + done.stderr


NEGATE_THE_OUTPUT = """
import sys, onnx
model = onnx.load(sys.argv[1])
last, name = model.graph.node[-1], model.graph.node[-1].output[0]
last.output[0] = "before"
model.graph.node.append(onnx.helper.make_node("Neg", ["before"], [name]))
onnx.save(model, sys.argv[2])
"""


def test_the_judge_catches_a_wrong_tool_and_an_idle_one():
    wrong = run_traps("--only", "reversing_slice", "--", sys.executable, "-c", NEGATE_THE_OUTPUT, "{in}", "{out}")
    assert wrong.returncode == 1 and wrong.stdout.startswith("wrong")
    idle = run_traps("--only", "simplify.", "--", "cp", "{in}", "{out}")
    assert idle.returncode == 1 and {line.split()[0] for line in idle.stdout.splitlines()[:-1]} == {"missed"}
