"""The .pt2 reader, on the programs of torch_programs/ and on damaged copies of them."""

import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from support import ROOT, cleave, cleave_json, open_session, operators

PROGRAMS = ROOT / "tests" / "torch_programs"
TESTED_APART = {"unknown", "stateful", "caching", "caching_core", "hidden_alias"}
# The tracer guards against sizes that the modules themselves take.
SECOND_RUN_BREAKS_A_GUARD = {"slicing", "spectra"}
GRAPH, WEIGHTS = "models/model.json", "model_weights_config.json"
DEFINITIONS = """
<domain: "acme", opset_import: ["": 18]>
blend <weight> (a, b) => (y) {
  w = Constant<value_float: float = @weight>()
  scaled = Mul(b, w)
  y = Add(a, scaled)
}
<domain: "mine", opset_import: ["": 18]>
double_in_place (x) => (y) { y = Add(x, x) }
"""


def assert_matches_pytorch(name, compiled):
    session, arrays = open_session(compiled, kernels=True), np.load(PROGRAMS / f"{name}.npz")
    for run in sorted({key.split("/")[0] for key in arrays}):
        results = session.run(
            None, {port.name: arrays[f"{run}/input/{i}"] for i, port in enumerate(session.get_inputs())}
        )
        assert len(results) == sum(key.startswith(f"{run}/output") for key in arrays)
        for i, got in enumerate(results):
            want, place = arrays[f"{run}/output/{i}"], f"run {run}, output {i}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), place
            tolerance = {np.float16: 1e-3, np.float32: 1e-5, np.float64: 1e-12}.get(want.dtype.type, 0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=place)


def edited(name, path, suffix, edit, compression=zipfile.ZIP_STORED):
    """A copy in which `edit` has replaced the contents of one entry, or removed it by giving None."""
    with zipfile.ZipFile(PROGRAMS / f"{name}.pt2") as source, zipfile.ZipFile(path, "w", compression) as copy:
        for entry in source.namelist():
            content = edit(source.read(entry)) if entry.endswith(suffix) else source.read(entry)
            if content is not None:
                copy.writestr(entry, content)
    return path


def replacing(old, new):
    def edit(content):
        assert old in content
        return content.replace(old, new)

    return edit


def refusal(model, *options):
    result = cleave("compile", model, "-o", model.parent / "out.onnx", *options, status=1)
    assert not (model.parent / "out.onnx").exists()
    return result.stderr


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", sorted({path.stem for path in PROGRAMS.glob("*.pt2")} - TESTED_APART))
def test_results_are_pytorchs_at_both_sizes(name, target, tmp_path):
    program = PROGRAMS / f"{name}.pt2"
    if name in SECOND_RUN_BREAKS_A_GUARD:
        program = edited(name, tmp_path / "model.pt2", GRAPH, replacing(b'"guards_code"', b'"unread"'))
    cleave("compile", program, "-o", tmp_path / "out.onnx", "--target", target, "--no-verify")
    assert_matches_pytorch(name, tmp_path / "out.onnx")


def test_tied_weights_stay_one_and_results_keep_their_keys(tmp_path):
    packed = edited("weights", tmp_path / "packed.pt2", GRAPH, bytes, zipfile.ZIP_DEFLATED)
    cleave("compile", packed, "-o", tmp_path / "out.onnx", "--target", "onnx")
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert sum(np.prod(weight.dims) == 50 * 96 for weight in graph.initializer) == 1
    assert [port.name for port in graph.output] == ["logits", "mixed"]
    assert_matches_pytorch("weights", tmp_path / "out.onnx")


def test_only_control_flow_becomes_a_loop(tmp_path):
    for name in ("bags", "control"):
        cleave("compile", PROGRAMS / f"{name}.pt2", "-o", tmp_path / f"{name}.onnx", "--target", "onnx", "--no-verify")
    assert "Loop" not in operators(tmp_path / "bags.onnx")
    assert {"If", "Loop"} <= set(operators(tmp_path / "control.onnx"))


def test_attention_is_fused_by_the_shared_rules(tmp_path):
    report = cleave_json("compile", PROGRAMS / "layers.pt2", "-o", tmp_path / "out.onnx")
    assert report["fused"]["Attention"] == 3
    assert "unchecked" in report["verification"]["reason"]


def test_arrays_go_by_position_to_inputs_and_outputs_that_are_only_numbered(tmp_path):
    arrays = np.load(PROGRAMS / "writes.npz")
    expected = {f"result {i}": arrays[f"1/output/{i}"] for i in range(8)}
    np.savez(tmp_path / "in.npz", image=arrays["1/input/0"])
    np.savez(tmp_path / "right.npz", **expected)
    np.savez(tmp_path / "wrong.npz", **dict(expected, **{"result 0": expected["result 0"] + 1}))
    command = "compile", PROGRAMS / "writes.pt2", "-o", tmp_path / "out.onnx", "--data", tmp_path / "in.npz", "--expect"
    cleave(*command, tmp_path / "right.npz")
    cleave(*command, tmp_path / "wrong.npz", status=3)


def test_unknown_operators_are_listed_at_once_and_can_be_defined_or_cut_off(tmp_path):
    model = edited("unknown", tmp_path / "model.pt2", GRAPH, bytes)
    message = refusal(model)
    assert 'acme.blend (2 nodes, first "/blend" at make.py:' in message
    assert "acme.double_in_place (1 node" in message
    assert cleave_json("inspect", model)

    (tmp_path / "ops.onnxtxt").write_text(DEFINITIONS)
    cleave("compile", model, "-o", tmp_path / "defined.onnx", "--define", tmp_path / "ops.onnxtxt")
    assert_matches_pytorch("unknown", tmp_path / "defined.onnx")
    cleave("compile", model, "-o", tmp_path / "cut.onnx", "--output", "output_1")
    assert operators(tmp_path / "cut.onnx") == ["Sin"]


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        ({"version": "1", "serialized_exported_program.json": "{}"}, "PyTorch 2.7 or older"),
        ({"m/archive_format": "pt2", "m/models/model.json": "{}", "m/data/weights/model.pt": ""}, "PyTorch 2.8"),
        ({"m/data.pkl": "", "m/constants.pkl": "", "m/code/__torch__.py": ""}, "TorchScript"),
        ({"m/data.pkl": "", "m/data/0": ""}, "state dict"),
        ({"m/archive_format": "pt2", "m/data/aotinductor/model/a.so": ""}, "AOTInductor"),
    ],
)
def test_other_kinds_of_file_are_named(entries, wanted, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    message = refusal(tmp_path / "model.pt")
    assert wanted in message
    assert "torch.export.save" in message


def test_a_state_dict_from_before_zip_archives_is_named(tmp_path):
    (tmp_path / "model.pth").write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps({}, 2))
    assert "state dict" in refusal(tmp_path / "model.pth")


@pytest.mark.parametrize(
    ("suffix", "edit", "wanted"),
    [
        ("weight_0", lambda content: content[:-4], "bytes, but"),
        ("weight_0", lambda _: b"", "fake or meta tensors"),
        ("weight_0", lambda _: None, "no entry"),
        ("byteorder", lambda _: b"big", "big-endian"),
        (WEIGHTS, replacing(b'"use_pickle": false', b'"use_pickle": true'), "pickled"),
        (WEIGHTS, replacing(b'"storage_offset": {"as_int": 0', b'"storage_offset": {"as_int": -8'), "strides"),
        (WEIGHTS, replacing(b'"strides": [{"as_int": 96', b'"strides": [{"as_int": 4611686018427387904'), "strides"),
        (GRAPH, lambda content: content[:999], "damaged"),
        (GRAPH, lambda _: b"[" * 100_000 + b"]" * 100_000, "damaged"),
        (GRAPH, replacing(b'"major":8', b'"major":9'), "version 9"),
        (GRAPH, replacing(b'"expr_str":"', b'"expr_str":"' + b"Add(" * 1000), "nested"),
        (GRAPH, replacing(b'"name":"other"', b'"name":"novel"'), '"other" is missing'),
        (GRAPH, replacing(b"aten.embedding.default", b"aten.sin.default"), "aten.sin"),
    ],
)
def test_damage_is_refused_with_its_cause(suffix, edit, wanted, tmp_path):
    assert wanted in refusal(edited("weights", tmp_path / "model.pt2", suffix, edit))


def test_a_truncated_archive_is_refused(tmp_path):
    (tmp_path / "model.pt2").write_bytes((PROGRAMS / "weights.pt2").read_bytes()[:5000])
    assert "truncated" in refusal(tmp_path / "model.pt2")


def test_a_result_that_contradicts_the_file_is_refused(tmp_path):
    def widen(content):
        program = json.loads(content)
        program["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][-1] = {"as_int": 51}
        return json.dumps(program)

    assert "where PyTorch has" in refusal(edited("weights", tmp_path / "model.pt2", GRAPH, widen))
