"""Small files that ask for too much, or say one thing twice, are refused at once."""

import resource
import zipfile

import numpy as np
import onnx
import pytest
from support import ROOT, SANITIZED_BUILD, assert_close, cleave, make_model, noise, operators, run_model, save

HUGE = 2**40


def limit_resources():
    # The sanitizer reserves terabytes of addresses, so ./dev limits its memory through ASAN_OPTIONS. It is also slower.
    if not SANITIZED_BUILD:
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    seconds = 300 if SANITIZED_BUILD else 30
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))


def compile_frugally(source, tmp_path, *flags, status):
    if isinstance(source, onnx.ModelProto):
        source = save(source, tmp_path / "model.onnx")
    output = tmp_path / "result.onnx"
    result = cleave("compile", source, "-o", output, *flags, status=status, preexec_fn=limit_resources)
    assert output.exists() == (status == 0)
    return result.stdout + result.stderr


def with_functions(body, levels):
    """Function 0 is `body`, and each later one calls the one before it twice."""
    model = make_model(f"(float[2] x) => (float[2] y) {{ y = f.Level{levels}(x) }}", imports=', "f": 1')
    header = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    bodies = [body, *(f"t = f.Level{level}(a)  b = f.Level{level}(t)" for level in range(levels))]
    for level, nodes in enumerate(bodies):
        model.functions.append(onnx.parser.parse_function(f"{header} Level{level} (a) => (b) {{ {nodes} }}"))
    return model


def test_functions_that_double_at_each_level(tmp_path):
    assert "with its functions inlined" in compile_frugally(with_functions("b = Sin(a)", 40), tmp_path, status=1)


def test_a_function_that_calls_itself(tmp_path):
    assert "nested more than" in compile_frugally(with_functions("b = f.Level0(a)", 0), tmp_path, status=1)


def test_a_weight_inside_a_function_is_stored_once(tmp_path):
    model = with_functions("w = Constant<value_float=0.0>()  wide = Mul(a, w)  b = ReduceMax(wide)", 5)
    weight = onnx.numpy_helper.from_array(noise(2**16, 1))
    model.functions[0].node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", weight))
    compile_frugally(model, tmp_path, "--target", "onnx", "--no-verify", status=0)
    assert (tmp_path / "result.onnx").stat().st_size < 2 * len(weight.raw_data)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"(float[{','.join(['1'] * 65)}] x) => (float y) {{ y = Neg(x) }}", "65 axes, and the limit is 64"),
        (f"(float[{HUGE},{HUGE}] x) => (float y) {{ y = Neg(x) }}", "overflows 64 bits"),
        (f"(float[1] x) => (float y) <int64[2] s = {{{HUGE},{HUGE}}}> {{ y = Expand(x, s) }}", "overflows 64 bits"),
        (
            "(int64[1,1,1,1,1] a) => (int64 y) {"
            "  b = Gather(a, a)  c = Gather(b, b)  d = Gather(c, c)  e = Gather(d, d)  y = Gather(e, e) }",
            "the limit is 64",
        ),
        ("(float[1,1,1] x, float[1,1,1] w) => (float y) { y = ConvTranspose<pads=[4,4]>(x, w) }", "negative size"),
        ("(float[2,3] x) => (float y) { y = Softmax<axis=0, axis=1>(x) }", 'the attribute "axis" twice'),
        ("(float[1] x) => (float y) <float w = {1}, float w = {2}> { y = Add(x, w) }", '"w" is defined twice'),
    ],
)
def test_a_graph_beyond_the_limits(tmp_path, text, cause):
    assert cause in compile_frugally(make_model(text), tmp_path, status=1)


def test_a_weight_may_be_written_twice_with_the_same_elements(tmp_path):
    model = make_model("(float[1] x) => (float[1] y) <float w = {2}, float w = {2}> { y = Add(x, w) }")
    compile_frugally(model, tmp_path, status=0)
    assert_close(run_model(tmp_path / "result.onnx", {"x": np.float32([1])}), [np.float32([3])])


def test_a_long_axis_of_an_empty_tensor_is_not_walked(tmp_path):
    text = f"""(int64[0,{HUGE}] x) => (int64[0,?] y) <int64[1] one = {{1}}, int64[1] far = {{{HUGE}}}> {{
        rest = Slice(e, one, far, one)  y = Concat<axis=1>(x, rest) }}"""
    model = make_model(text)
    model.graph.initializer.append(onnx.helper.make_tensor("e", onnx.TensorProto.INT64, [0, HUGE], []))
    compile_frugally(model, tmp_path, "--no-verify", status=0)
    assert operators(tmp_path / "result.onnx") == ["Concat"]


def test_a_long_axis_of_an_empty_array_is_not_walked(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": (HUGE, 0, 2)})
    model = make_model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "the input is f32[2]" in compile_frugally(model, tmp_path, "--data", tmp_path / "x.npy", status=1)


@pytest.mark.parametrize("node", ["Softmax<axis=99>(x)", "Transpose<perm=[7,7]>(x)", "Concat<axis=-99>(x, x)"])
def test_rules_leave_alone_a_branch_that_cannot_run(tmp_path, node):
    text = f"""(float[2,3] x, bool on) => (float[?,?] y) {{
        y = If(on) <then_branch = a () => (float[?,?] p) {{ p = {node} }},
                    else_branch = b () => (float[?,?] q) {{ q = Neg(x) }}> }}"""
    compile_frugally(make_model(text), tmp_path, "--no-verify", status=0)
    branches = {branch.name: branch.g for branch in onnx.load(tmp_path / "result.onnx").graph.node[0].attribute}
    assert [inner.op_type for inner in branches["then_branch"].node] == [node.split("<")[0]]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_archives_with_an_entry_twice(tmp_path):
    program = tmp_path / "twice.pt2"
    program.write_bytes((ROOT / "tests" / "torch_programs" / "layers.pt2").read_bytes())
    with zipfile.ZipFile(program, "a") as archive:
        archive.writestr(archive.namelist()[0], "other")
    assert "two entries named" in compile_frugally(program, tmp_path, status=1)

    np.savez(tmp_path / "in.npz", x=noise(2))
    with zipfile.ZipFile(tmp_path / "in.npz", "a") as archive:
        archive.writestr("x.npy", archive.read("x.npy"))
    model = make_model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "two entries named x.npy" in compile_frugally(model, tmp_path, "--data", tmp_path / "in.npz", status=1)


def test_inputs_too_large_to_try_leave_verification_inconclusive(tmp_path):
    model = make_model("(float[1000000,1000000] x) => (float[?,?] y) { a = Neg(x)  y = Neg(a) }")
    assert "inconclusive" in compile_frugally(model, tmp_path, status=0)


@pytest.mark.parametrize(("depth", "status"), [(32, 0), (33, 1), (90, 1)])
def test_subgraphs_nest_up_to_the_limit(tmp_path, depth, status):
    model = make_model("(float[2] x, bool c) => (float[2] y0) {}")
    graph = model.graph
    for level in range(depth):
        other = onnx.parser.parse_graph(f"other () => (float[2] e{level}) {{ e{level} = Neg(x) }}")
        graph.node.append(onnx.helper.make_node("If", ["c"], [f"y{level}"], else_branch=other))
        graph = graph.node[-1].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.append(onnx.helper.make_tensor_value_info(f"y{level + 1}", 1, [2]))
    graph.node.append(onnx.helper.make_node("Relu", ["x"], [f"y{depth}"]))
    message = compile_frugally(model, tmp_path, "--no-verify", status=status)
    assert ("nested more than 32 deep" in message) == bool(status)


def test_a_constant_that_is_read_again_and_again_folds_once(tmp_path):
    nodes = " ".join(f"w{i + 1} = Max({', '.join([f'w{i}'] * 8)})" for i in range(12))
    model = make_model(f"(float[N,128] x) => (y) {{ {nodes}  y = MatMul(x, w12) }}", w0=noise(128, 128))
    compile_frugally(model, tmp_path, "--target", "onnx", status=0)
    assert operators(tmp_path / "result.onnx") == ["MatMul"]
