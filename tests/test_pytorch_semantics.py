"""What a PyTorch program does besides computing: it keeps state, and it raises outside what it was traced for."""

import numpy as np
import onnx
import pytest
from ir_support import load_ir
from support import assert_close, cleave, noise, open_session, operators
from test_pytorch import GRAPH, PROGRAMS, edited, refusal, replacing


def compiled(name, tmp_path, *flags, ending="onnx"):
    cleave("compile", PROGRAMS / f"{name}.pt2", "-o", tmp_path / f"out.{ending}", *flags)
    return tmp_path / f"out.{ending}"


def runner(name, tmp_path, ending="onnx"):
    """A function from the inputs, in order, to the outputs."""
    result = compiled(name, tmp_path, "--no-verify", ending=ending)
    run = load_ir(result, threads=0) if ending == "xml" else None
    session = None if run else open_session(result, optimise=True)

    def call(*inputs):
        feed = {f"args_{i}": array for i, array in enumerate(inputs)}
        return list(run(feed).values()) if run else session.run(None, feed)

    return call


@pytest.mark.parametrize("name", ["caching", "caching_core"])
def test_written_buffers_and_inputs_are_fed_back(name, tmp_path):
    session, arrays = open_session(compiled(name, tmp_path)), np.load(PROGRAMS / f"{name}.npz")
    assert [port.name for port in session.get_inputs()] == ["x", "running", "rows", "step"]
    assert [port.name for port in session.get_outputs()] == ["output_0", "running.next", "rows.next", "step.next"]
    rows, step = np.zeros((4, 3), np.float32), np.array(0)
    for call in range(2):
        x, running = arrays[f"{call}/input/0"], arrays[f"{call}/input/1"]
        y, doubled, rows, step = session.run(None, {"x": x, "running": running, "rows": rows, "step": step})
        assert_close([y, doubled], [arrays[f"{call}/output/0"], 2 * running])


def test_state_that_does_not_start_at_zeros_is_pointed_out(tmp_path):
    message = cleave("compile", PROGRAMS / "stateful.pt2", "-o", tmp_path / "out.onnx").stderr
    assert '"total" was not saved as zeros' in message
    x, total = noise(3), np.ones(3, np.float32)
    assert_close(open_session(tmp_path / "out.onnx").run(None, {"x": x, "total": total}), [2 * (x + 1), x + 1])


@pytest.mark.parametrize("ending", ["onnx", "xml"])
def test_sizes_outside_the_traced_ranges_fail_the_run(ending, tmp_path):
    run = runner("bounded", tmp_path, ending)
    assert_close(run(noise(5), noise(11)), [2 * noise(5) + noise(11).sum()])
    for sizes, message in [((9, 19), "at most 8"), ((2, 5), "at least 3"), ((5, 12), "axis 0 of args_1 must be")]:
        with pytest.raises(Exception, match=message):
            run(*map(noise, sizes))


@pytest.mark.parametrize("ending", ["onnx", "xml"])
def test_guards_and_assertions_fail_the_run(ending, tmp_path):
    run, x = runner("guarded", tmp_path, ending), np.abs(noise(10))
    assert_close(run(x), [2 * x])
    with pytest.raises(Exception, match="% 3"):
        run(x[:5])
    with pytest.raises(Exception, match="x must not be negative"):
        run(-x)


def test_a_size_that_is_fixed_within_its_range_needs_no_check(tmp_path):
    inputs = "--input", "args_0[4],args_1[9]"
    assert "GatherElements" not in operators(compiled("bounded", tmp_path, *inputs))


def test_a_batch_and_a_sequence_of_one_still_run(tmp_path):
    session = open_session(compiled("weights", tmp_path, "--no-verify"))
    assert session.run(None, {"ids": np.int64([[3]])})[0].shape == (1, 1, 50)


def test_squeeze_drops_a_varying_size_of_one(tmp_path):
    x = noise(1, 4, 1)
    weights = np.exp(x.ravel())
    assert_close(runner("squeezing", tmp_path)(x), [weights / weights.sum(), x.ravel()])
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    with pytest.raises(Exception, match="squeeze changes the rank"):
        runner("squeezed_sum", tmp_path)(x[..., 0])


def test_a_write_that_cannot_be_followed_is_refused(tmp_path):
    assert "shared by einsum" in refusal(edited("hidden_alias", tmp_path / "model.pt2", GRAPH, bytes))
    unknown_argument = replacing(b'"name":"other"', b'"name":"novel"')
    assert "add_" in refusal(edited("stateful", tmp_path / "model.pt2", GRAPH, unknown_argument))


def test_a_softmax_that_is_spelled_out_is_still_fused(tmp_path):
    assert "Softmax" in operators(compiled("nans", tmp_path, "--target", "onnx", "--no-verify"))
