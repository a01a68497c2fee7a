"""What a model computes decides its compiled graph, and the framework that it came from does not."""

import json

import numpy as np
import onnx
import pytest
from support import assert_close, cleave, make_model, noise, operators, run_model, save
from test_mxnet import write_params
from test_tensorflow import text_graph

TIME, BATCH, FEATURES, HIDDEN = 5, 2, 3, 4
TYPES = {np.float32: ("float", "DT_FLOAT"), np.int32: ("int32", "DT_INT32")}


def formula(path):
    """The first output as nested tuples, without any names but those of the inputs."""
    graph = onnx.load(path).graph
    terms = {"": None} | {value.name: value.name for value in graph.input}
    for tensor in graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        terms[tensor.name] = (str(array.dtype), array.shape, array.tobytes())
    for node in graph.node:
        attributes = sorted((entry.name, onnx.helper.get_attribute_value(entry)) for entry in node.attribute)
        for index, name in enumerate(node.output):
            terms[name] = (node.op_type, attributes, index, *(terms[source] for source in node.input))
    return terms[graph.output[0].name]


def compiled(source, folder, *flags):
    result = folder / f"{source.stem}.compiled.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--opset", "18", *flags)
    return result


def sizes(array):
    return ",".join(map(str, array.shape))


def from_pytorch(folder, feed, result, nodes, **constants):
    """PyTorch's exporter writes ATen nodes, which go through the same table as the calls of a .pt2 file."""
    inputs = ", ".join(f"{TYPES[array.dtype.type][0]}[{sizes(array)}] {name}" for name, array in feed.items())
    model = make_model(f"({inputs}) => ({TYPES[result.dtype.type][0]}[{sizes(result)}] y) {{ {nodes} }}", **constants)
    return compiled(save(model, folder / "pytorch.onnx"), folder)


def tensorflow_shape(array):
    return " ".join(f"dim {{ size: {size} }}" for size in array.shape)


def tensorflow_constant(name, array):
    dtype, field = ("DT_FLOAT", "float_val") if array.dtype == np.float32 else ("DT_INT64", "int64_val")
    elements = " ".join(f"{field}: {element!r}" for element in array.ravel().tolist())
    value = f"tensor {{ dtype: {dtype} tensor_shape {{ {tensorflow_shape(array)} }} {elements} }}"
    return name, "Const", "", {"value": value}


def from_tensorflow(folder, feed, *nodes, output="y"):
    def placeholder(name, array):
        dtype = TYPES[array.dtype.type][1]
        return name, "Placeholder", "", {"dtype": f"type: {dtype}", "shape": f"shape {{ {tensorflow_shape(array)} }}"}

    inputs = [placeholder(name, array) for name, array in feed.items()]
    return compiled(text_graph(folder, *inputs, *nodes), folder, "--output", output)


def from_mxnet(folder, feed, op, operands, attributes, **weights):
    arrays = feed | weights
    nodes = [
        {"op": "null", "name": name, "attrs": {"__dtype__": arrays[name].dtype.name}, "inputs": []} for name in operands
    ]
    nodes.append({"op": op, "name": "y", "attrs": attributes, "inputs": [[i, 0] for i in range(len(operands))]})
    (folder / "net-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(operands), 0]]}))
    if weights:
        write_params(folder / "net-0000.params", {f"arg:{name}": array for name, array in weights.items()})
    shapes = [f"{name}[{sizes(array)}]" for name, array in feed.items()]
    return compiled(folder / "net-symbol.json", folder, "--input", ",".join(shapes))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_floored_remainder(tmp_path, dtype):
    feed = {"a": np.array([7, -7, 7, -7, 6], dtype), "b": np.array([3, 3, -3, -3, -3], dtype)}
    expected = feed["a"] % feed["b"]
    pytorch = from_pytorch(tmp_path, feed, expected, 'y = ATen<operator="remainder">(a, b)')
    tensorflow = from_tensorflow(tmp_path, feed, ("y", "FloorMod", "a b", {}))
    mxnet = from_mxnet(tmp_path, feed, "broadcast_mod", ["a", "b"], {})

    assert formula(tensorflow) == formula(pytorch)
    # For floats, MXNet chooses between that remainder and 0, which it gives for a divisor of 0.
    assert (formula(mxnet)[-1] if dtype is np.float32 else formula(mxnet)) == formula(pytorch)
    for result in pytorch, tensorflow, mxnet:
        assert_close(run_model(result, feed), [expected], tolerance=0)


class Lstm:
    """Its gates are in the order of PyTorch and MXNet: input, forget, candidate, output."""

    def __init__(self):
        self.w, self.r, self.b = noise(4 * HIDDEN, FEATURES), noise(4 * HIDDEN, HIDDEN), noise(4 * HIDDEN)
        self.x, self.h, self.c = noise(TIME, BATCH, FEATURES), noise(1, BATCH, HIDDEN), noise(1, BATCH, HIDDEN, seed=1)

    def sequence(self, steps=TIME):
        h, c = self.h[0], self.c[0]
        result = np.zeros((TIME, BATCH, HIDDEN), np.float32)
        for time in range(steps):
            gates = np.split(self.x[time] @ self.w.T + h @ self.r.T + self.b, 4, axis=1)
            written, kept, shown = (1 / (1 + np.exp(-gates[index])) for index in (0, 1, 3))
            c = kept * c + written * np.tanh(gates[2])
            h = result[time] = shown * np.tanh(c)
        return result

    def from_tensorflow(self, folder, op, steps=TIME, output="y:6"):
        # The first version has the candidate before the forget gate, and by default clips the cell and adds to a bias.
        order, attributes = [0, 1, 2, 3], {}
        if op == "BlockLSTM":
            order, attributes = [0, 2, 1, 3], {"cell_clip": "f: -1", "forget_bias": "f: 0"}
        columns = np.arange(4 * HIDDEN).reshape(4, HIDDEN)[order].ravel()
        constants = {"steps": np.array(steps), "c": self.c[0], "h": self.h[0], "b": self.b[columns]}
        constants |= {"w": np.concatenate([self.w, self.r], 1).T[:, columns], "p": np.zeros(HIDDEN, np.float32)}
        nodes = [tensorflow_constant(name, array) for name, array in constants.items()]
        layer = "y", op, "steps x c h w p p p b", attributes
        return from_tensorflow(folder, {"x": self.x}, *nodes, layer, output=output)


@pytest.mark.parametrize("tensorflow_op", ["BlockLSTM", "BlockLSTMV2"])
def test_an_lstm(tmp_path, tensorflow_op):
    lstm = Lstm()
    feed, expected, zeros = {"x": lstm.x}, lstm.sequence(), np.zeros_like(lstm.b)
    nodes = """states = SequenceConstruct(h, c)
        weights = SequenceConstruct(w, r, b, zeros)
        y, last_h, last_c = ATen<operator="lstm", overload_name="input", has_biases=1, num_layers=1, dropout=0.0,
                                 train=0, bidirectional=0, batch_first=0>(x, states, weights)"""
    pytorch = from_pytorch(
        tmp_path, feed, expected, nodes, h=lstm.h, c=lstm.c, w=lstm.w, r=lstm.r, b=lstm.b, zeros=zeros
    )
    packed = np.concatenate([lstm.w.ravel(), lstm.r.ravel(), lstm.b, zeros])
    attributes = {"mode": "lstm", "num_layers": "1", "state_size": str(HIDDEN)}
    mxnet = from_mxnet(tmp_path, feed, "RNN", ["x", "w", "h", "c"], attributes, w=packed, h=lstm.h, c=lstm.c)
    tensorflow = lstm.from_tensorflow(tmp_path, tensorflow_op)

    assert operators(pytorch) == ["LSTM", "Reshape"]
    assert formula(tensorflow) == formula(pytorch)
    assert formula(mxnet) == formula(pytorch)
    assert_close(run_model(pytorch, feed), [expected])


@pytest.mark.parametrize("steps", [0, 3])
def test_tensorflows_lstm_gives_zeros_after_its_last_step(tmp_path, steps):
    lstm = Lstm()
    result = lstm.from_tensorflow(tmp_path, "BlockLSTMV2", steps)
    assert "LSTM" in operators(result)
    assert_close(run_model(result, {"x": lstm.x}), [lstm.sequence(steps)])


def test_tensorflows_lstm_stays_a_loop_if_its_cell_states_are_read(tmp_path):
    lstm = Lstm()
    result = lstm.from_tensorflow(tmp_path, "BlockLSTMV2", output="y:6,y:1")
    assert "Loop" in operators(result)
    assert "LSTM" not in operators(result)
    assert_close(run_model(result, {"x": lstm.x})[:1], [lstm.sequence()])
