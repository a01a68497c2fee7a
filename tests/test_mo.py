"""Model Optimizer's command lines give IR that computes what they ask for."""

import json
import shlex
import shutil
import struct

import numpy as np
import pytest
from cases import assert_same_arrays, load_case, masked_checksum, named_results
from ir_support import core, layer_types, layers, load_ir, recorded_options
from support import cleave, make_model, noise, open_session, save


def mo(tmp_path, line, *paths, status=0):
    """Each {} in the line takes the next path."""
    return cleave("mo", *shlex.split(line.format(*paths)), cwd=tmp_path, status=status)


def tensorflow(name):
    return load_case("tensorflow", name)


@pytest.fixture
def network(tmp_path):
    """Writes net.onnx, and returns what runs it."""
    text = """(float[N,3,H,W] image, float[N,1,1,1] gain, bool train) => (float[N,4,?,?] y) {
      [conv] sums = Conv(image, w)  [norm] normed = BatchNormalization(sums, g, b, m, v)  [relu] hidden = Relu(normed)
      scaled = Mul(hidden, gain)  y = Where(train, hidden, scaled)
    }"""
    vectors = {name: noise(4, seed=seed) ** 2 for seed, name in enumerate("gbmv")}
    return named_results(open_session(save(make_model(text, w=noise(4, 3, 3, 3), **vectors), tmp_path / "net.onnx")))


FEED = {"image": noise(2, 3, 5, 6), "gain": noise(2, 1, 1, 1), "train": np.array(False)}
UNFROZEN = {"image": FEED["image"], "gain": FEED["gain"]}


def test_onnx_in_the_spelling_of_2019(tmp_path, network):
    line = "--input_model net.onnx --input image,gain --input_shape (2,3,5,6),[2,1,1,1] --output_dir out/ir -n named"
    line += " --mean_values (1,2,3) --scale_values image[2,4,8] --reverse_input_channels"
    line += " --freeze_placeholder_with_value train->False"
    said = mo(tmp_path, line).stderr
    image = (FEED["image"][:, ::-1] - np.float32([1, 2, 3])[:, None, None]) / np.float32([2, 4, 8])[:, None, None]
    assert_same_arrays(load_ir(tmp_path / "out/ir/named.xml")(UNFROZEN), network(FEED | {"image": image}))

    written = (tmp_path / "out/ir/named.xml").read_bytes()
    for name in ("named.xml", "named.bin"):
        (tmp_path / "out/ir" / name).unlink()
    cleave(*shlex.split(said.partition("this is: cleave ")[2].splitlines()[0]), cwd=tmp_path)
    assert (tmp_path / "out/ir/named.xml").read_bytes() == written


def test_onnx_in_the_spelling_of_2023(tmp_path, network):
    line = "--input_model=net.onnx --input 'image[1..4,3,?,-1]{{u8}},gain[1 1 1 1]->[2.5],train->False'"
    line += " --compress_to_fp16=False"
    assert "1..4" in mo(tmp_path, line + " --layout image(nchw->nhwc) --scale 255").stderr
    pixels = np.arange(180, dtype=np.uint8).reshape(2, 5, 6, 3)
    feed = FEED | {
        "image": pixels.transpose(0, 3, 1, 2) / np.float32(255),
        "gain": np.full((2, 1, 1, 1), 2.5, np.float32),
    }
    assert_same_arrays(load_ir(tmp_path / "net.xml")({"image": pixels}), network(feed))


@pytest.mark.parametrize(
    ("flags", "is_folded"), [("", True), ("--disable_fusing", False), ("--finegrain_fusing x,^nor", False)]
)
def test_fusing_can_be_turned_off(tmp_path, network, flags, is_folded):
    mo(tmp_path, f"-m net.onnx -b 2 --disable_gfusing --disable_resnet_optimization {flags}")
    assert ("BatchNormInference" not in layer_types(tmp_path / "net.xml")) == is_folded
    assert core().read_model(tmp_path / "net.xml").input("image").partial_shape[0] == 2
    assert_same_arrays(load_ir(tmp_path / "net.xml")(FEED), network(FEED))


def test_a_mean_that_is_moved_is_recorded_and_not_applied(tmp_path, network):
    result = mo(tmp_path, "-m net.onnx --mean_values [1,2,3] --move_to_preprocess --silent")
    assert result.stdout == ""
    assert recorded_options(tmp_path / "net.xml")["mean_values"] == "image[1,2,3]"
    assert_same_arrays(load_ir(tmp_path / "net.xml")(FEED), network(FEED))


def test_cutting_before_a_node(tmp_path, network):
    mo(tmp_path, "-m net.onnx --input 0:relu[1,4,2,2] --output hidden")
    x = noise(1, 4, 2, 2)
    assert_same_arrays(load_ir(tmp_path / "net.xml")({"0:relu": x}), {"hidden": np.maximum(x, 0)})


@pytest.mark.parametrize(
    ("name", "line", "result"),
    [
        (
            "windows",
            "--framework tf --input_model {} --input x:0 --input_shape [1,7,8,4] --disable_nhwc_to_nchw",
            "model",
        ),
        ("meta_graph", "--input_meta_graph {} --output y --static_shape", "model-5"),
        (
            "graph_and_checkpoint",
            "--input_model {} --input_model_is_text --input_checkpoint {}/w --output y -b 2",
            "graph",
        ),
        ("tagged", "--saved_model_dir {} --saved_model_tags serve,gpu --signature whole", "saved_model"),
        ("keras_sequences", "--saved_model_dir {} --input_shape [?,?] --keep_shape_ops", "saved_model"),
    ],
)
def test_tensorflow(tmp_path, name, line, result):
    case = tensorflow(name)
    mo(tmp_path, line, case.model, case.folder)
    case.check(load_ir(tmp_path / f"{result}.xml"))


def test_tensorflow_in_half_precision(tmp_path):
    case = tensorflow("keras_convolutions")
    mo(tmp_path, "--saved_model_dir {} --data_type FP16 --source_layout nhwc --target_layout nchw", case.model)
    assert any(layer.get("name").endswith("_compressed") for layer in layers(tmp_path / "saved_model.xml"))
    feed, expected = next(case.runs())
    result = load_ir(tmp_path / "saved_model.xml")({"image": feed["image"].transpose(0, 3, 1, 2)})["output_0"]
    np.testing.assert_allclose(result, expected["output_0"], atol=3e-3 * np.abs(result).max())


def test_mxnet_by_its_weights(tmp_path):
    case = load_case("mxnet", "images")
    mo(tmp_path, "--input_model {}/model-0003.params --input_shape [1,4,6,8] --legacy_mxnet_model", case.folder)
    case.check(load_ir(tmp_path / "model-0003.xml"))


def test_mxnet_from_separate_arrays(tmp_path):
    case = load_case("mxnet", "array_kinds")
    graph = shutil.copy(case.model, tmp_path / "net.json")
    mo(
        tmp_path,
        "--input_symbol {} --nd_prefix_name {}/model --save_params_from_nd --input_shape [3,4]",
        graph,
        case.folder,
    )
    case.check(load_ir(tmp_path / "net.xml"))
    mo(tmp_path, "--input_symbol {} --pretrained_model_name net --input x[3,4] --model_name again", graph)
    case.check(load_ir(tmp_path / "again.xml"))


@pytest.mark.parametrize(
    "flag",
    "generate_deprecated_IR_V2 generate_experimental_IR_V10 keep_quantize_ops_in_IR blobs_as_inputs extensions=x "
    "enable_concat_optimization keep_shape_ops static_shape disable_nhwc_to_nchw log_level=INFO move_to_preprocess "
    "tensorflow_custom_layer_libraries=x".split(),
)
def test_a_flag_without_effect_says_so(tmp_path, network, flag):
    assert f"--{flag.split('=')[0]} " in mo(tmp_path, f"-m net.onnx --no-verify --silent --{flag}").stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--bogus", 2, "--bogus"),
        ("--batch 2 --input_shape [1,3,4,4]", 2, "cannot go with"),
        ("--scale 2 --scale_values [1,2,3]", 2, "cannot go with"),
        ("--input_shape [1,3,4,4]", 2, "image gain train"),
        ("--input image[1,3,4,4] --input_shape [1,3,4,4]", 2, "cannot go with"),
        ("--data_type INT8", 2, "INT8"),
        ("--framework caffe", 1, "caffe"),
        ("--tensorboard_logdir logs", 1, "is for TensorFlow"),
        ("--output", 2, "needs a value"),
    ],
)
def test_wrong_flags(tmp_path, network, flags, status, cause):
    assert cause in mo(tmp_path, "-m net.onnx " + flags, status=status).stderr
    assert not (tmp_path / "net.xml").exists()


SCOPE = {"id": "Gate", "match_kind": "scope", "instances": ["ga.e"], "op": "Gate", "custom_attributes": {"slope": 0.5}}
POINTS = {"start_points": ["gate/Sigmoid"], "end_points": ["gate/product"]}
GATE = """<domain: "any", opset_import: ["": 18]> Gate <slope> (x) => (y) {
  shifted = Neg(x)  y = LeakyRelu<alpha: float = @slope>(shifted) }"""


@pytest.mark.parametrize("entry", [SCOPE, SCOPE | {"match_kind": "points", "instances": POINTS}])
def test_a_part_collapses_into_a_custom_node(tmp_path, entry):
    (tmp_path / "config.json").write_text(json.dumps([entry]))
    (tmp_path / "gate.onnxtxt").write_text(GATE)
    case = tensorflow("unsupported")
    line = "-m {} --output body/features,gate/product --transformations_config config.json"
    mo(tmp_path, line, case.model)
    (custom,) = [layer for layer in layers(tmp_path / "model.xml") if layer.get("type") == "Gate"]
    assert (custom.get("version"), custom.find("data").attrib) == ("extension", {"slope": "0.5"})
    assert [dim.text for dim in custom.find("output").iter("dim")] == ["1", "4", "5", "4"]
    mo(tmp_path, line + " --define gate.onnxtxt", case.model)
    results = load_ir(tmp_path / "model.xml")(next(case.runs())[0])
    np.testing.assert_allclose(results["gate/product"], -0.5 * results["body/features"], atol=1e-6)


def test_a_config_is_completed_and_a_built_in_rewrite_refused(tmp_path):
    config, model = tmp_path / "config.json", tensorflow("unsupported").model
    config.write_text(json.dumps([SCOPE]))
    mo(tmp_path, "-m {} --tensorflow_custom_operations_config_update config.json", model)
    (entry,) = json.loads(config.read_text())
    assert entry["inputs"] == [[{"node": "Sigmoid$", "port": 0}, {"node": "product$", "port": 0}]]
    assert entry["outputs"] == [{"node": "product$", "port": 0}]
    line = "-m {} --output gate/product --tensorflow_use_custom_operations_config config.json"
    mo(tmp_path, line, model)
    assert "Gate" in layer_types(tmp_path / "model.xml")
    config.write_text(json.dumps([{"id": "TFYOLOV3", "match_kind": "general", "custom_attributes": {}}]))
    assert "TFYOLOV3" in mo(tmp_path, line, model, status=1).stderr


def run_segments(manifest, feed):
    """cleave stands in for TensorFlow."""
    described, values = json.loads(manifest.read_text()), dict(feed)
    for segment in described["segments"]:
        file = manifest.parent / segment["file"]
        if segment["device"] == "tensorflow":
            cleave("compile", file, "--output", ",".join(segment["outputs"]), "-o", file := file.with_suffix(".xml"))
        values |= load_ir(file)({name: values[name] for name in segment["inputs"]})
    return {name: values[name] for name in described["graph_outputs"]}


@pytest.mark.parametrize(
    ("name", "line", "devices"),
    [
        (
            "keras_convolutions",
            "--saved_model_dir {} --tensorflow_operation_patterns Sigm,Max.*",
            "cpu tensorflow cpu tensorflow cpu",
        ),
        ("keras_convolutions", "--saved_model_dir {} --tensorflow_subgraph_patterns .*/stem", "tensorflow cpu"),
        ("reductions", "-m {} -n saved_model --tensorflow_operation_patterns TopK", "cpu tensorflow"),
    ],
)
def test_chosen_nodes_are_left_to_tensorflow(tmp_path, name, line, devices):
    mo(tmp_path, line + " --no-verify", tensorflow(name).model)
    manifest = tmp_path / "saved_model.json"
    assert [segment["device"] for segment in json.loads(manifest.read_text())["segments"]] == devices.split()
    feed, expected = next(tensorflow(name).runs())
    assert_same_arrays(run_segments(manifest, feed), expected)


def test_unsupported_nodes_are_left_to_tensorflow(tmp_path):
    line = "-m {} --offload_unsupported_operations_to_tf --tensorflow_custom_layer_libraries a.so,b.so"
    mo(tmp_path, line, tensorflow("unsupported").model)
    segments = json.loads((tmp_path / "model.json").read_text())["segments"]
    offloaded = [segment for segment in segments if segment["device"] == "tensorflow"]
    assert [segment["outputs"] for segment in offloaded] == [["lgamma"], ["digamma"]]
    assert offloaded[0]["libraries"] == ["a.so", "b.so"]
    assert b"Lgamma" in (tmp_path / offloaded[0]["file"]).read_bytes()


def test_the_graph_is_written_for_tensorboard_even_if_it_cannot_be_converted(tmp_path):
    model = tensorflow("unsupported").model
    mo(tmp_path, "-m {} --tensorboard_logdir logs", model, status=1)
    (file,) = (tmp_path / "logs").glob("events.out.tfevents.*")
    rest, records = file.read_bytes(), []
    while rest:
        end = 12 + struct.unpack("<Q", rest[:8])[0]
        records.append(rest[12:end])
        assert (rest[8:12], rest[end : end + 4]) == (masked_checksum(rest[:8]), masked_checksum(records[-1]))
        rest = rest[end + 4 :]
    assert records[0].endswith(b"brain.Event:2")
    assert records[1].endswith(model.read_bytes())


def test_saved_parameters_never_replace_those_that_were_read(tmp_path):
    case = load_case("mxnet", "array_kinds")
    graph = shutil.copy(case.model, tmp_path / "net.json")
    flags = ["--input_symbol", graph, "--nd_prefix_name", case.folder / "model", "--input_shape", "[3,4]"]
    cleave("mo", *flags, "--save_params_from_nd", cwd=tmp_path)
    result = cleave("mo", *flags, "--save_params_from_nd", "--pretrained_model_name", "net", cwd=tmp_path, status=1)
    assert "would replace net-0000.params" in result.stderr
