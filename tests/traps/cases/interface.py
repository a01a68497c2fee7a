"""Inputs, outputs and metadata belong to the caller."""

import onnx
from case import Case, f32, i64, model, rand, trap
from checks import honours, keeps_metadata


@trap
def every_output_is_removable() -> Case:
    """Outputs made by no-ops, duplicates and constants keep their names and order."""
    graph = """(float[4] x) => (a, b, c, d, e) {
        a = Relu(x)
        b = Concat<axis=0>(a)
        c = Relu(x)
        d = Identity(x)
        e = ConstantOfShape(two)
    }"""
    return Case(model(graph, two=i64([2])))


@trap
def unused_input() -> Case:
    """An input that nothing reads is still fed by the caller."""
    graph = """(float[2] spare, float[2] x) => (y) {
        y = Neg(x)
    }"""
    return Case(model(graph))


@trap
def dropout_then_neutral_product() -> Case:
    """Removing both no-ops leaves nothing between input and output."""
    graph = """(float[4] x) => (y) {
        d = Dropout(x)
        q = Div(one, one)
        y = Mul(d, q)
    }"""
    return Case(model(graph, one=f32(1)))


@trap
def overridable_initializer() -> Case:
    """From IR 4 on, an initializer that is also an input is only a default."""
    graph = """(float[3] x, float[3] w) => (y) {
        n = Neg(w)
        y = Add(x, n)
    }"""
    return Case(model(graph, w=rand(3)), checks=[honours({"w": rand(3)})])


@trap
def metadata() -> Case:
    """The model's properties, description and version survive."""
    built = model("(float[2] x) => (y) { i = Identity(x)  y = Neg(i) }")
    built.doc_string, built.domain, built.model_version = "Negates its input.", "org.example", 7
    onnx.helper.set_model_props(built, {"labels": "cat, dog", "stride": "32"})
    return Case(built, checks=[keeps_metadata])
