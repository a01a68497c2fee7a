"""Made-up inputs reach what a user's would: large sizes, every branch, later steps and wide integers."""

from importlib.util import find_spec

import numpy as np
import pytest
from support import cleave, cleave_json, make_model, noise, save


def compared(tmp_path, first, second, status, **constants):
    paths = [save(make_model(text, **constants), tmp_path / f"{i}.onnx") for i, text in enumerate((first, second))]
    return cleave_json("compare", *paths, status=status)


def compiled(tmp_path, text, *flags, output="out.onnx", imports="", **constants):
    source = save(make_model(text, imports=imports, **constants), tmp_path / "model.onnx")
    return cleave_json("compile", source, "-o", tmp_path / output, *flags)["verification"]


def choice(name, condition, taken, otherwise="Relu(x)"):
    """`name = If(condition)`, with one node in each branch."""
    return f"""{name} = If({condition}) <
        then_branch = {name}_yes () => (float[B,T] {name}_a) {{ {name}_a = {taken} }},
        else_branch = {name}_no () => (float[B,T] {name}_b) {{ {name}_b = {otherwise} }}>"""


@pytest.mark.parametrize(("shape", "axis", "most"), [("1,T,8", 1, 256), ("1,16,H,W", 2, 64), ("N,8", 0, 48)])
def test_a_fault_that_only_a_large_size_shows(tmp_path, shape, axis, most):
    header = f"(float[{shape}] x) => (float[{shape}] y)"
    cut = "{ y = Slice(x, start, end, axis) }"
    constants = {"start": np.int64([0]), "end": np.int64([most]), "axis": np.int64([axis])}
    verdict = compared(tmp_path, header + "{ y = Identity(x) }", header + cut, 3, **constants)
    assert [each["status"] for each in verdict["input_sets"]] == ["verified", "verified", "differs"]


def test_the_large_size_stays_affordable(tmp_path):
    text = """(float[1,8,H,W] x) => (float[1,P,P] y) {
        flat = Reshape(x, shape)  rows = Transpose<perm=[0,2,1]>(flat)  y = MatMul(rows, flat) }"""
    verdict = compiled(tmp_path, text, shape=np.int64([1, 8, -1]))
    assert verdict["input_sets"][-1]["description"].endswith("H=64, W=32")


CONSTANTS = {"rate": np.int64(16000), "other": np.int64(44100), "limit": np.float32(5000), "length": np.int64([700])}
CONDITIONS = {
    "an integer": "c = Equal(n, rate)",
    "a threshold": "c = Greater(n, other)",
    "two at once": "p = Equal(n, rate)  q = Equal(m, other)  c = And(p, q)",
    "unequal flags": "q = Not(on)  c = And(flag, q)",
    "the largest element": "top = ReduceMax<keepdims=0>(x)  c = Greater(top, limit)",
    "a size": "t = Shape<start=1>(x)  c = Equal(t, length)",
}
BRANCHING = "(float[B,T] x, int64 n, int64 m, bool flag, bool on) => (float[B,T] y)"


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_fault_in_a_branch_that_noise_does_not_take(tmp_path, condition):
    right, wrong = (f"{BRANCHING} {{ {CONDITIONS[condition]} {choice('y', 'c', f)} }}" for f in ("Sin(x)", "Cos(x)"))
    assert compared(tmp_path, right, right, 0, **CONSTANTS)["status"] == "verified"
    compared(tmp_path, right, wrong, 3, **CONSTANTS)


def test_a_fault_in_a_branch_inside_another(tmp_path):
    def model(innermost):
        return f"""{BRANCHING} {{ p = Equal(n, rate)  y = If(p) <
            then_branch = yes () => (float[B,T] z) {{ k = Max(m, n)  q = Equal(k, other)
                {choice("z", "q", innermost)} }},
            else_branch = no () => (float[B,T] w) {{ w = Neg(x) }}> }}"""

    assert "m filled with 44100" in compared(tmp_path, model("Sin(x)"), model("Cos(x)"), 3, **CONSTANTS)["reason"]


def test_a_fault_on_the_far_side_of_a_where(tmp_path):
    text = "(int64[4,6] ids, float[4,6] x) => (float[4,6] y) {{ pad = Equal(ids, rate)  z = {}  y = Where(pad, z, x) }}"
    compared(tmp_path, text.format("Sin(x)"), text.format("Cos(x)"), 3, **CONSTANTS)


HIDDEN = "square = Mul(n, n)  c = Equal(square, secret)"


def test_a_changed_branch_that_never_ran_is_not_verified(tmp_path):
    text = f"""{BRANCHING} {{ {HIDDEN}  y = If(c) <
        then_branch = yes () => (float[B,T] a) {{ p = Mul(x, limit)  a = Mul(p, limit) }},
        else_branch = no () => (float[B,T] b) {{ b = Neg(x) }}> }}"""
    constants = {"secret": np.int64(1234**2), "limit": np.float32(3)}
    verdict = compiled(tmp_path, text, **constants)
    assert verdict["status"] == "inconclusive"
    assert "then_branch" in verdict["reason"]

    np.savez(tmp_path / "in.npz", x=noise(2, 3), n=1234, m=0, flag=False, on=False)
    assert compiled(tmp_path, text, "--data", tmp_path / "in.npz", **constants)["status"] == "verified"


def test_an_unchanged_or_dead_branch_need_not_run(tmp_path):
    unchanged = f"{BRANCHING} {{ {HIDDEN}  {choice('y', 'c', 'Sin(x)')} }}"
    assert compiled(tmp_path, unchanged, secret=np.int64(1234**2))["status"] == "verified"
    dead = f"{BRANCHING} {{ c = Less(limit, limit)  {choice('y', 'c', 'Pow(x, limit)')} }}"
    assert compiled(tmp_path, dead, limit=np.float32(2))["status"] == "verified"


@pytest.mark.parametrize(("before", "after"), [("h", "hn"), ("state", "stateN"), ("total", "new_total"), ("c0", "cn")])
def test_a_fault_that_only_fed_back_state_shows(tmp_path, before, after):
    header = f"(float[8] x, float[8] {before}) => (float[8] {after})"
    right = header + f"{{ s = Add(x, step)  {after} = Add({before}, s) }}"
    wrong = header + f"{{ s = Add(x, step)  held = Min({before}, most)  {after} = Add(held, s) }}"
    verdict = compared(tmp_path, right, wrong, 3, step=np.float32(100), most=np.float32(150))
    assert "at step 3" in verdict["reason"]


def test_a_cache_grows_by_single_tokens(tmp_path):
    text = """(float[B,T,4] x, float[B,P,4] past_key, float[B,L,1] mask) => (float[B,L,4] present_key, float[B,L,4] y) {
        present_key = Concat<axis=1>(past_key, x)  y = Mul(present_key, mask) }"""
    steps = [each["description"] for each in compiled(tmp_path, text)["input_sets"] if "step" in each["description"]]
    assert len(steps) == 2
    assert all("T=1," in step for step in steps)


def test_ids_stay_within_the_tables_of_a_fused_embedding(tmp_path):
    text = """(int32[B,T] ids, int32[B,T] kinds) => (float[B,T,8] y) {
        y, index = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, types, gain, gain) }"""
    tables = {"words": noise(50, 8), "places": noise(512, 8), "types": noise(2, 8), "gain": noise(8)}
    assert compiled(tmp_path, text, imports=', "com.microsoft": 1', **tables)["status"] == "verified"


@pytest.mark.skipif(find_spec("openvino") is None, reason="needs OpenVINO")
def test_an_ir_is_tried_with_integers_beyond_32_bits(tmp_path):
    """The IR is of a model that takes int32, as one that silently narrowed its input would be."""
    text = "(int64[6] ids) => (float[6,4] y) {{ {}  row = Mod(id, rows)  y = Gather(table, row) }}"
    constants = {"table": noise(1000, 4)}
    exact = save(make_model(text.format("id = Identity(ids)"), rows=np.int64(1000), **constants), tmp_path / "a.onnx")
    compiled(
        tmp_path, text.format("id = Cast<to=6>(ids)"), "--no-verify", output="b.xml", rows=np.int32(1000), **constants
    )
    assert "wide integers" in cleave_json("compare", exact, tmp_path / "b.xml", status=3)["reason"]


@pytest.mark.skipif(find_spec("openvino") is None, reason="needs OpenVINO")
@pytest.mark.parametrize("threads", [1, 2])
def test_an_ir_may_refuse_wide_integers_and_run_reports_that(tmp_path, threads):
    """If an id is large, the second model adds three numbers to two, and so fails."""
    header = "(int64[3] ids) => (float[3] y)"
    plain = save(make_model(header + "{ y = Cast<to=1>(ids) }"), tmp_path / "plain.onnx")
    guarded = """<float limit = {1e9}, float zero = {0}, float one = {1}, float two = {2}, float three = {3}> {
        real = Cast<to=1>(ids)  top = ReduceMax<keepdims=0>(real)  large = Greater(top, limit)
        count = Where(large, three, two)  steps = Range(zero, count, one)  sums = Add(steps, pair)
        least = ReduceMin(sums)  y = Mul(real, least) }"""
    compiled(tmp_path, header + guarded, "--no-verify", output="guarded.xml", pair=np.float32([1, 2]))
    verdict = cleave_json("compare", plain, tmp_path / "guarded.xml", "--threads", threads)
    assert "refuses integers" in verdict["input_sets"][-1]["reason"]
    np.savez(tmp_path / "in.npz", ids=np.int64([1, 2, 2**31 - 1]))
    cleave("run", tmp_path / "guarded.xml", "--data", tmp_path / "in.npz", "--threads", threads, status=1)
