import gc
import os
import signal
import threading
import time

import cleave
import numpy as np
import onnx
import onnxruntime
import pytest


def test_takes_a_path_bytes_or_a_proto(dense, x, tmp_path):
    model, expected = dense
    onnx.save(model, tmp_path / "model.onnx")
    for source in (tmp_path / "model.onnx", str(tmp_path / "model.onnx"), model.SerializeToString(), model):
        result = cleave.compile(source)
        assert result.report["verification"]["status"] == "verified"
        assert result.report["fused"] == {"Linear": 3}
        np.testing.assert_allclose(cleave.Session(result).run({"x": x})["y"], expected(x), atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_saved_result_outlives_its_temporary_file(dense, x, tmp_path):
    model, expected = dense
    result = cleave.compile(model, precision="fast", data={"x": x}, expect={"y": expected(x)})
    temporary, saved, proto = result.path, result.save(tmp_path / "fast.onnx"), result.to_proto()
    del result
    gc.collect()
    assert not temporary.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fast.onnx", "fast.onnx.data"]
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(cleave.kernels_path())
    for source in (saved, proto.SerializeToString()):
        np.testing.assert_allclose(
            onnxruntime.InferenceSession(source, options).run(None, {"x": x})[0], expected(x), atol=1e-2
        )


def test_options_are_the_command_lines(dense, tmp_path):
    result = cleave.compile(
        dense[0], tmp_path / "-cut.onnx", target="onnx", dim={"N": 2}, outputs=["b", "e"], verify=False
    )
    info = cleave.inspect(result)
    assert [(tensor["name"], tensor["type"]) for tensor in info["outputs"]] == [("b", "f32[2,64]"), ("e", "f32[2,64]")]
    assert result.report["verification"]["status"] == "skipped"
    with pytest.warns(UserWarning, match="made-up inputs"):
        assert cleave.compile(dense[0], target="onnx", precision="fp16", keep_fp32="^a$").report["kept_fp32"]


def test_a_result_becomes_openvino_ir_in_memory(dense, x, tmp_path):
    for target in ("cpu", "openvino"):
        xml, weights = cleave.compile(dense[0], target=target).to_ir()
        (tmp_path / "model.xml").write_text(xml)
        (tmp_path / "model.bin").write_bytes(weights)
        np.testing.assert_allclose(cleave.Session(tmp_path / "model.xml").run({"x": x})["y"], dense[1](x), atol=1e-5)


def test_simplify_is_a_change_of_import(dense):
    before = dense[0].SerializeToString()
    model, ok = cleave.simplify(dense[0], check_n=3, overwrite_input_shapes={"x": [7, 64]})
    assert ok is True
    assert [node.op_type for node in model.graph.node] == ["MatMul", "Relu", "MatMul", "Tanh", "MatMul"]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 7
    assert dense[0].SerializeToString() == before


def test_simplify_gives_the_model_back_if_the_answers_differ(dense, x):
    with pytest.warns(UserWarning, match="differs"):
        model, ok = cleave.simplify(dense[0], input_data={"x": x}, expect={"y": x})
    assert (model, ok) == (dense[0], False)


def test_an_inconclusive_check_warns_and_is_not_ok(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        main (float[4] x) => (float[4] y) { r = RandomUniformLike(x)  y = Add(x, r) }""")
    with pytest.warns(UserWarning, match="inconclusive"):
        assert cleave.compile(model).ok is False
    with pytest.warns(UserWarning, match="inconclusive"):
        assert cleave.simplify(model)[1] is False
    with pytest.warns(UserWarning, match="inconclusive"):
        assert cleave.compare(model, model)["status"] == "inconclusive"
    with pytest.raises(cleave.InconclusiveError):
        cleave.compile(model, tmp_path / "out.onnx", strict=True)
    assert not list(tmp_path.iterdir())


def test_compare_and_bench(dense):
    result = cleave.compile(dense[0])
    assert cleave.compare(dense[0], result)["status"] == "verified"
    dense[0].graph.node[4].op_type = "Sigmoid"
    assert cleave.compare(dense[0], result)["status"] == "differs"
    assert len(cleave.bench(dense[0], result, seconds=0.01, profile=False)["models"]) == 2


def test_errors_are_exceptions(dense, x, tmp_path):
    with pytest.raises(cleave.Error, match=r"missing\.onnx"):
        cleave.compile(tmp_path / "missing.onnx")
    with pytest.raises(cleave.Error, match="not an ONNX model"):
        cleave.compile(b"hello")
    with pytest.raises(cleave.UsageError, match="no rule"):
        cleave.compile(dense[0], disable="nothing")
    with pytest.raises(cleave.MismatchError):
        cleave.compile(dense[0], tmp_path / "out.onnx", data={"x": x}, expect={"y": x})
    with pytest.raises(TypeError, match="unknown options"):
        cleave.compile(dense[0], taget="onnx")
    with pytest.raises(TypeError, match="not a list"):
        cleave.compile([])
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def ctrl_c_raises():
    """A shell's background job inherits an ignored SIGINT, and Python then installs no handler."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_ends_a_compile_and_leaves_nothing(decoder, tmp_path):
    # The thread can only see the staging folder in time if the compile has released the GIL.
    def interrupt_once_it_writes():
        while not any(tmp_path.iterdir()):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt_once_it_writes, daemon=True)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        cleave.compile(decoder, tmp_path / "out.onnx", dim={"batch": 1, "height": 64, "width": 64})
    thread.join()
    assert list(tmp_path.iterdir()) == []


def test_int8_calibrates_on_any_iterable(dense, x, tmp_path):
    model, expected = dense
    np.savez(tmp_path / "x.npz", x=x)
    for samples in (({"x": x * gain} for gain in (1, 2, 3, 4)), [x, -x, tmp_path / "x.npz", str(tmp_path / "x.npz")]):
        result = cleave.compile(model, precision="int8", data=samples, max_error=0.05)
        quantisation = result.report["quantisation"]
        assert (quantisation["calibrating_samples"], quantisation["held_out_samples"]) == (3, 1)
        assert "LinearInt8" in result.report["fused"]
        y = cleave.Session(result).run({"x": x})["y"]
        assert np.linalg.norm(y - expected(x)) < 0.05 * np.linalg.norm(expected(x))
    with pytest.raises(cleave.Error, match="no samples"):
        cleave.compile(model, precision="int8", data=[])
