"""`cleave split` and manifests, on devices that need no plugin."""

import json
import os

import numpy as np
import onnx
import pytest
from support import DECODER, assert_close, cleave, cleave_json, make_model, noise, open_session, run_model, save

WITHOUT_PLUGIN = {"env": os.environ | {"CLEAVE_QNN_LIB": "/nowhere"}}
CHAIN = """(float[N,64] x, float[N,64] context) => (float[N,64] y, float[N,64] second) {
    [keys] k = MatMul(context, w0)  [key_gate] g = Tanh(k)
    [first] a = MatMul(x, w1)  [first_gate] b = Relu(a)  [mix] c = Mul(b, g)
    [middle] second = MatMul(c, w2)  [odd] e = Cosh(second)  [last] f = MatMul(e, w3)  [skip] y = Add(f, b)
}"""
FEED = {"x": noise(3, 64), "context": noise(3, 64, seed=1)}


@pytest.fixture
def chain(tmp_path):
    np.savez(tmp_path / "in.npz", **FEED)
    return save(make_model(CHAIN, **{f"w{i}": noise(64, 64, seed=i) / 8 for i in range(4)}), tmp_path / "chain.onnx")


def split(model, *options, **settings):
    """Returns the manifest's path and contents."""
    path = model.parent / "out" / "parts.json"
    cleave("split", model, "-o", path, *options, **settings)
    return path, json.loads(path.read_text())


def test_only_its_own_segments_are_replaced_or_removed(chain):
    path, manifest = split(chain, "--devices", "cpu", "--memory", "20KB")
    assert len(manifest["segments"]) > 2
    _, manifest = split(chain, "--devices", "cpu")
    assert [file.name for file in path.parent.glob("parts.s[0-9]*.onnx")] == [manifest["segments"][0]["file"]]
    foreign = path.parent / "parts.s1.cpu.onnx"
    foreign.write_text("someone's notes")
    cleave("split", chain, "-o", path, "--devices", "cpu", "--memory", "20KB", status=1)
    assert foreign.read_text() == "someone's notes"


def run_by_hand(path, feed):
    """As a program that has only ONNX Runtime and the manifest would."""
    manifest, pool = json.loads(path.read_text()), dict(feed)
    for segment in manifest["segments"]:
        session = open_session(path.parent / segment["file"])
        results = session.run(segment["outputs"], {name: pool[name] for name in segment["inputs"]})
        pool.update(zip(segment["outputs"], results, strict=True))
    return [pool[name] for name in manifest["graph_outputs"]]


def run(path, *options, status=0, **settings):
    folder = path.parent.parent
    result = cleave(
        "run", path, "--data", folder / "in.npz", "-o", folder / "out.npz", *options, status=status, **settings
    )
    return result.stderr if status else list(np.load(folder / "out.npz").values())


def names_by_segment(path, manifest):
    nodes = onnx.load(path.parent / manifest["source"]).graph.node
    return [[node.name for node in nodes[part["nodes"][0] : part["nodes"][1] + 1]] for part in manifest["segments"]]


def test_memory_cuts_balanced_stages_that_use_the_kernels(chain):
    path, manifest = split(chain, "--devices", "cpu", "--memory", "50KB")
    report = cleave_json("split", chain, "-o", path, "--devices", "cpu", "--memory", "50KB")
    # The check that both inputs have one N adds a few small constants.
    assert [segment["weight_bytes"] // (64 * 64 * 4) for segment in report["segments"]] == [2, 2]
    assert report["verification"]["status"] == "verified"
    assert manifest["tensors"]["x"] == {"type": "f32", "shape": ["N", 64]}
    assert "Linear" in cleave_json("inspect", path)["models"][0]["size"]["operators"]
    assert_close(run(path), run_model(chain, FEED))
    assert_close(run_by_hand(path, FEED), run_model(chain, FEED))
    assert "alone has" in cleave("split", chain, "--devices", "cpu", "--memory", "1KB", status=1).stderr


def test_memory_counts_the_activations_that_are_alive_together(chain):
    options = "split", chain, "--devices", "cpu", "--memory", "90KB"
    report = cleave_json(*options)
    assert len(report["segments"]) == 1
    assert "counts each size that may vary as 1" in " ".join(report["warnings"])
    # Each tensor now has 16 kB, as each weight has, and up to four are alive.
    segments = cleave_json(*options, "--dim", "N=64")["segments"]
    assert len(segments) > 2
    assert all(32768 <= part["activation_bytes"] <= 90_000 - part["weight_bytes"] for part in segments)
    assert "of activations" in cleave(*options, "--dim", "N=512", status=1).stderr


def test_two_gpus_share_the_work_and_the_cpu_can_stand_in(chain):
    path, manifest = split(chain, "--devices", "cuda:0,cuda:1")
    assert [segment["file"] for segment in manifest["segments"]] == ["parts.s0.cuda0.onnx", "parts.s1.cuda1.onnx"]
    assert "--device cuda:0=cpu" in run(path, status=1)
    assert_close(run(path, "--device", "cuda:0=cpu", "--device", "cuda:1=cpu"), run_model(chain, FEED))


def test_without_the_plugin_a_plan_for_the_htp_is_refused(chain):
    assert "cleave-ml[htp]" in cleave("split", chain, "--dim", "N=3", status=1, **WITHOUT_PLUGIN).stderr
    assert not list(chain.parent.glob("*.json"))


def test_without_verifying_the_table_plans_and_says_so(chain):
    result = cleave("split", chain, "--dim", "N=3", "--explain", "odd", "--no-verify", **WITHOUT_PLUGIN)
    assert "unproved" in result.stderr
    assert 'Cosh "odd" is in segment 1, on cpu: the HTP has no Cosh' in result.stdout
    path, manifest = split(chain, "--dim", "N=3", "--no-verify", **WITHOUT_PLUGIN)
    assert [segment["device"] for segment in manifest["segments"]] == ["htp", "cpu", "htp"]
    assert names_by_segment(path, manifest)[1:] == [["odd"], ["skip"]]
    assert "db" not in manifest["target"]
    assert "onnxruntime-qnn" in run(path, status=1, **WITHOUT_PLUGIN)
    assert_close(run(path, "--device", "htp=cpu"), run_model(chain, FEED))


def test_work_on_a_constant_input_runs_once(chain):
    path, manifest = split(chain, "--devices", "cpu", "--constant", "context")
    assert [segment["once"] for segment in manifest["segments"]] == [True, False]
    # The node without a name reads the context's N, which is checked against that of x.
    assert names_by_segment(path, manifest)[0] == ["keys", "key_gate", ""]
    once, always = sorted(
        cleave_json("bench", path, "--seconds", 0.01)["models"][0]["operators"], key=lambda row: row["name"]
    )
    assert once["milliseconds"] == 0 < always["milliseconds"]
    # The input sets of the comparison have different contexts.
    assert cleave_json("compare", chain, path)["runs"] == 3


def test_fusion_respects_pins(tmp_path):
    text = """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
        ["/net/a.0/conv"] c = Conv(x, w)  ["/net/b/norm"] y = BatchNormalization(c, g, g, g, g) }"""
    model = save(make_model(text, w=noise(4, 4, 1, 1), g=abs(noise(4))), tmp_path / "model.onnx")
    assert names_by_segment(*split(model, "--no-verify")) in ([["/net/b/norm"]], [["/net/a.0/conv"]])
    for pattern in ("b/norm", r"net\.b"):
        path, manifest = split(model, "--no-verify", "--place", f"{pattern}=cpu")
        assert names_by_segment(path, manifest) == [["/net/a.0/conv"], ["/net/b/norm"]]
        assert manifest["segments"][1]["reasons"][0].startswith("pinned")


def test_pins_match_the_newer_exporters_module_paths(chain):
    model = onnx.load(chain)
    model.graph.node[5].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'm', 'm.up.2.attn', 'mm']")
    path, manifest = split(save(model, chain), "--no-verify", "--dim", "N=3", "--place", r"up\.2/attn=cpu")
    assert names_by_segment(path, manifest)[1] == ["middle", "odd"]


def test_a_tiny_island_joins_the_cpu(tmp_path):
    text = """(float[64,64] x) => (float[64,64] y) {
        [in] a = Cosh(x)  [tiny] b = Sigmoid(a)  [again] c = Cosh(b)  [large] y = MatMul(c, w) }"""
    model = save(make_model(text, w=noise(64, 64)), tmp_path / "model.onnx")
    assert names_by_segment(*split(model, "--no-verify")) == [["in", "tiny", "again"], ["large"]]


def test_boundaries_fall_on_quantised_tensors(tmp_path):
    text = """(float[64,64] x) => (float[64,64] y, float[64,64] odd) {
        a = MatMul(x, x)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)  odd = Cosh(d)
        w = DequantizeLinear(stored, s, z)  y = MatMul(d, w) }"""
    constants = {"s": np.float32(0.05), "z": np.uint8(128), "stored": (noise(64, 64) * 9 + 128).astype(np.uint8)}
    model = save(make_model(text, **constants), tmp_path / "model.onnx")
    path, manifest = split(model, "--no-verify", **WITHOUT_PLUGIN)
    assert [manifest["tensors"][name]["type"] for name in manifest["segments"][1]["inputs"]] == ["u8"]
    assert [node.op_type for node in onnx.load(path.parent / "parts.s1.cpu.onnx").graph.node] == [
        "DequantizeLinear",
        "Cosh",
    ]


def test_odd_outputs_and_subgraphs_cross_boundaries(tmp_path):
    text = """(float[8,8] x, bool flag, float[2] unread)
        => (float[8,8] y, float[8,8] same, float[8,8] x, float[8,8] w) {
        a = MatMul(x, w)
        y = If<then_branch=t () => (float[8,8] p) { p = Neg(a) },
               else_branch=e () => (float[8,8] q) { q = Add(a, x) }>(flag)
        same = Identity(y) }"""
    model = save(make_model(text, w=noise(8, 8)), tmp_path / "model.onnx")
    feed = {"x": noise(8, 8, seed=1), "flag": np.array(False), "unread": noise(2)}
    np.savez(tmp_path / "in.npz", **feed)
    path, _ = split(model, "--no-verify", **WITHOUT_PLUGIN)
    assert_close(run(path, "--device", "htp=cpu"), run_model(model, feed))


def test_the_bare_form_of_a_manifest_loads(chain):
    path, manifest = split(chain, "--dim", "N=3", "--no-verify")
    keys = "file", "device", "nodes", "inputs", "outputs"
    segments = [{key: segment[key] for key in keys} for segment in manifest["segments"]]
    path.write_text(json.dumps({"segments": segments, "final": "y", "graph_inputs": list(FEED), "source": "gone.onnx"}))
    assert_close(run(path, "--device", "htp=cpu"), run_model(chain, FEED)[:1])


@pytest.mark.parametrize(
    ("damage", "wanted"),
    [
        (lambda manifest: manifest["segments"].reverse(), "neither an input nor an earlier segment"),
        (lambda manifest: manifest["graph_outputs"].append("z"), 'no segment gives the output "z"'),
        (lambda manifest: manifest["segments"][0]["outputs"].append("z"), 'does not give "z"'),
        (lambda manifest: manifest["segments"][0]["inputs"].pop(), "does not list"),
        (lambda manifest: manifest["segments"][0].update(hash="xxh3:0"), "does not have the hash"),
        (lambda manifest: manifest["segments"][0]["data"].update(hash="xxh3:0"), "does not have the hash"),
        (lambda manifest: manifest["segments"][0].update(file="gone.onnx"), "is missing"),
        (lambda manifest: manifest["segments"][0].update(file="../chain.onnx"), "folder"),
        (lambda manifest: manifest["segments"][0].update(device="abacus"), "--device abacus=cpu"),
        (lambda manifest: manifest["segments"][0].update(inputs=7), "not a list"),
        (lambda manifest: manifest.update(version=2), "version 2"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(chain, damage, wanted):
    path, manifest = split(chain, "--devices", "cpu", "--memory", "50KB", "--no-verify")
    damage(manifest)
    path.write_text(json.dumps(manifest))
    assert wanted in run(path, status=1)


@pytest.mark.parametrize(
    ("options", "status", "wanted"),
    [
        ([], 1, "Fix them with --dim N=N"),
        (["--soc", "SM0000"], 2, "SM8750"),
        (["--devices", "abacus"], 2, "abacus"),
        (["--memory", "lots"], 2, "--memory"),
        (["--place", "first"], 2, "REGEX=DEVICE"),
        (["--place", "first=cuda"], 2, "--devices lacks"),
        (["--place", "nowhere=cpu"], 1, "matches no node"),
        (["--dim", "N=3", "--place", "odd=htp"], 1, "the HTP has no Cosh"),
        (["--dim", "N=3", "--devices", "htp"], 1, "Add cpu"),
        (["--devices", "cpu", "--constant", "contxt"], 1, 'did you mean "context"'),
    ],
)
def test_a_split_that_cannot_be_made_writes_nothing(chain, options, status, wanted):
    assert wanted in cleave("split", chain, *options, status=status).stderr
    assert sorted(path.name for path in chain.parent.iterdir()) == ["chain.onnx", "in.npz"]


def test_the_example_decoder_splits_with_its_sizes_free(tmp_path):
    report = cleave_json("split", DECODER, "-o", tmp_path / "parts.json", "--devices", "cpu", "--memory", "0.6MB")
    assert len(report["segments"]) > 1
    assert report["verification"]["status"] == "verified"
