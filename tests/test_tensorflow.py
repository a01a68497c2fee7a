"""TensorFlow's files give TensorFlow's answers."""

import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from cases import assert_same_arrays, case_names, load_case, masked_checksum, named_results, refusal
from support import CLEAVE, cleave, cleave_json, noise, open_session, operators


def case(name):
    return load_case("tensorflow", name)


def compiled(model, tmp_path, *flags):
    cleave("compile", model, "-o", tmp_path / "model.onnx", "--target", "onnx", *flags)
    return named_results(open_session(tmp_path / "model.onnx"))


def text_graph(tmp_path, *nodes):
    """Each node is its name, its operator, its inputs, and the text of its attributes."""
    lines = []
    for name, op, inputs, attributes in nodes:
        fields = [f'input: "{source}"' for source in inputs.split()]
        fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
        lines.append(f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}')
    (tmp_path / "graph.txt").write_text("# A comment.\n" + "\n".join(lines))
    return tmp_path / "graph.txt"


VECTOR = "x", "Placeholder", "", {"dtype": "type: DT_FLOAT", "shape": "shape { dim { size: 4 } }"}


def constant(elements, size=4):
    return (
        "c",
        "Const",
        "",
        {"value": f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {elements} }}"},
    )


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", [name for name in case_names("tensorflow") if name != "unsupported"])
def test_the_answers_are_tensorflows(tmp_path, name, target):
    flags = ["--no-verify"] if target == "onnx" else []
    result = case(name).compile(tmp_path / "model.onnx", "--target", target, *flags)
    case(name).check(named_results(open_session(result, kernels=target == "cpu")))


def test_a_convolutional_network_keeps_only_the_transpose_of_its_input(tmp_path):
    network = case("keras_convolutions")
    assert operators(network.compile(tmp_path / "model.onnx", "--target", "onnx")).count("Transpose") == 1
    result = network.compile(tmp_path / "first.onnx", "--target", "onnx", "--layout", "image(nhwc->nchw)")
    assert "Transpose" not in operators(result)
    run = named_results(open_session(result))
    network.check(lambda feed: run({"image": feed["image"].transpose(0, 3, 1, 2)}))


def test_a_training_branch_goes_unless_its_switch_is_made_an_input(tmp_path):
    assert "If" not in operators(case("meta_graph").compile(tmp_path / "model.onnx"))
    assert "RandomShuffle" in refusal(case("meta_graph").model, tmp_path, "--output", "y", "--input", "is_training")


def test_unsupported_operators_are_listed_together(tmp_path):
    message = refusal(case("unsupported").model, tmp_path)
    assert all(word in message for word in ("Lgamma", "Digamma", "--define"))


def test_cuts_come_before_translation(tmp_path):
    graph = case("unsupported")
    feed, expected = next(graph.runs())
    inner = compiled(graph.model, tmp_path, "--output", "body/features:0,gate/product")(feed)
    features = inner["body/features"]
    np.testing.assert_allclose(inner["gate/product"], features / (1 + np.exp(-features)), 1e-5)
    rest = {"digamma": expected["y0"] - features}
    assert_same_arrays(compiled(graph.model, tmp_path, "--input", "digamma[1,4,5,4]")(feed | rest), expected)
    one_port = compiled(graph.model, tmp_path, "--input", "1:gate/product->2", "--output", "gate/product")
    assert_same_arrays(one_port(feed), {"gate/product": 2 * features})
    assert '"body/features"' in refusal(graph.model, tmp_path, "--output", "body/feature")


def test_an_unsupported_operator_can_be_defined_with_its_shape_known_to_later_nodes(tmp_path):
    graph = text_graph(
        tmp_path, VECTOR, ("t", "Triple", "x", {}), ("y", "Softmax", "t", {}), ("r", "Roll", "y x x", {})
    )
    (tmp_path / "triple.onnxtxt").write_text(
        '<domain: "any", opset_import: ["": 18]> Triple (x) => (y) { y = Sum(x, x, x) }'
    )
    x = noise(4)
    result = compiled(graph, tmp_path, "--define", tmp_path / "triple.onnxtxt", "--output", "y")({"x": x})
    assert_same_arrays(result, {"y": np.exp(3 * x) / np.exp(3 * x).sum()})


def test_outputs_are_inferred_and_a_short_constant_repeats(tmp_path):
    nodes = [VECTOR, constant("float_val: [1, 2]"), ("y", "Mul", "x c ^check", {}), ("stray", "Neg", "c", {})]
    nodes += [("good", "IsFinite", "x", {}), ("check", "Assert", "good x", {})]
    x = noise(4)
    assert_same_arrays(compiled(text_graph(tmp_path, *nodes), tmp_path)({"x": x}), {"y": x * np.float32([1, 2, 2, 2])})


def test_free_sizes_have_names(tmp_path):
    model = case("keras_sequences").model
    result = tmp_path / "model.onnx"
    cleave("compile", model, "-o", result, "--dim", "batch=2,tokens_1=4", "--no-verify")
    assert open_session(result).get_inputs()[0].shape == [2, 4]
    assert "tokens" in str(cleave_json("inspect", model))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([VECTOR, ("y", "Neg", "z", {})], 'reads "z", which is not in the graph'),
        ([VECTOR, VECTOR], "two nodes are named"),
        ([VECTOR, ("a", "Add", "x b", {}), ("b", "Neg", "a", {}), ("y", "Neg", "b", {})], "cycle"),
        ([VECTOR, ("y", "Add", "x", {})], "input 1 is missing"),
        ([VECTOR, ("y", "Neg", "x:3", {})], "output 3"),
        ([VECTOR, constant("float_val: [1, 2]", 1), ("y", "Add", "x c", {})], "has 2 elements"),
        ([VECTOR, constant("", 2**40), ("y", "Add", "x c", {})], "too large"),
        ([VECTOR, ("v", "VariableV2", "", {}), ("y", "Add", "x v", {})], "--checkpoint"),
        ([VECTOR, ("y", "PartitionedCall", "x", {"f": 'func { name: "f" }'})], 'no function "f"'),
        ([VECTOR, ("y", "Neg", "x", {"T": "type: 1 }"})], "line 3"),
    ],
)
def test_a_broken_graph(tmp_path, nodes, cause):
    assert cause in refusal(text_graph(tmp_path, *nodes), tmp_path)


def test_choices_that_the_file_does_not_offer(tmp_path):
    model = case("tagged").model
    assert "--tags gpu,serve" in refusal(model, tmp_path)
    assert "inner, whole" in refusal(model, tmp_path, "--tags", "serve,gpu")


@pytest.mark.parametrize("file", ["model-5.index", "model-5.data-00000-of-00001"])
def test_checksums_are_checked(tmp_path, file):
    folder = shutil.copytree(case("meta_graph").folder, tmp_path / "copy")
    contents = bytearray((folder / file).read_bytes())
    contents[30] ^= 1
    (folder / file).write_bytes(contents)
    assert "fails its checksum" in refusal(folder / "model-5.meta", tmp_path, "--output", "y")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def snappy(data):
    """Literals of one byte, and a copy wherever four bytes have occurred before."""
    packed, position = varint(len(data)), 0
    while position < len(data):
        earlier = data.rfind(data[position : position + 4], 0, position) if position + 4 <= len(data) else -1
        packed += bytes([0, data[position]]) if earlier < 0 else b"\x0e" + (position - earlier).to_bytes(2, "little")
        position += 1 if earlier < 0 else 4
    return packed


def test_a_compressed_index(tmp_path):
    folder = shutil.copytree(case("meta_graph").folder, tmp_path / "copy")
    table = (folder / "model-5.index").read_bytes()
    # The one data block ends where its checksum follows.
    size = next(end for end in range(1, len(table)) if table[end + 1 : end + 5] == masked_checksum(table[: end + 1]))
    data = snappy(table[:size]) + b"\1"
    handle = varint(0) + varint(len(data) - 1)
    index = bytes([0, 1, len(handle)]) + b"z" + handle + bytes(4) + b"\1\0\0\0" + b"\0"
    footer = (bytes(2) + varint(len(data) + 4) + varint(len(index) - 1)).ljust(40, b"\0") + table[-8:]
    (folder / "model-5.index").write_bytes(data + masked_checksum(data) + index + masked_checksum(index) + footer)
    case("meta_graph").check(compiled(folder / "model-5.meta", tmp_path, "--output", "y"))


def test_relatives_get_advice(tmp_path):
    for name in ("w", "w.index", "w.data-00000-of-00001", "checkpoint"):
        assert "holds weights but no graph" in refusal(case("graph_and_checkpoint").folder / name, tmp_path)
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64))
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        for entry in ("metadata.json", "config.json", "model.weights.h5"):
            archive.writestr(entry, "{}")
    for name in ("model.h5", "model.keras"):
        assert '.export("saved_model")' in refusal(tmp_path / name, tmp_path)
    (tmp_path / "model.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    assert "TensorFlow Lite" in refusal(tmp_path / "model.tflite", tmp_path)


@pytest.mark.parametrize("name", ["control_flow", "control_flow_v1", "windows"])
def test_damage_never_crashes(tmp_path, name):
    whole = case(name).model.read_bytes()
    random = np.random.default_rng(0)
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(128)
        (tmp_path / "model.pb").write_bytes(damaged)
        result = subprocess.run(
            [CLEAVE, "inspect", tmp_path / "model.pb"], capture_output=True, timeout=20, check=False
        )
        assert result.returncode in (0, 1), result.stderr
    (tmp_path / "model.pb").write_bytes(whole[: len(whole) // 2])
    assert "cut short" in refusal(tmp_path / "model.pb", tmp_path)
