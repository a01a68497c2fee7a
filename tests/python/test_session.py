import gc
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cleave
import numpy as np
import onnx
import pytest


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> main {text}')


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_takes_arrays_as_people_have_them(dense, x):
    session = cleave.Session(cleave.compile(dense[0]), threads=1)
    assert (session.inputs, session.outputs) == ({"x": "f32[N,64]"}, {"y": "f32[N,64]"})
    frozen = x.copy()
    frozen.flags.writeable = False
    for given in (x.astype(np.float64), np.asfortranarray(x), x.astype(">f4"), x.tolist(), OnlyDLPack(x), frozen):
        np.testing.assert_allclose(session.run({"x": given})["y"], dense[1](x), atol=1e-5)
    assert session.run({"x": x[:0]})["y"].shape == (0, 64)


def test_names_what_is_wrong_with_the_inputs(dense, x):
    session = cleave.Session(dense[0])
    for inputs, message in (
        ({}, "no array for these inputs: x"),
        ({"X": x}, 'did you mean "x"'),
        ({"x": x.T}, r"is f32\[64,5\]"),
    ):
        with pytest.raises(cleave.Error, match=message):
            session.run(inputs)
    with pytest.raises(TypeError, match="no numbers"):
        session.run({"x": "text"})


def test_copies_neither_inputs_nor_outputs():
    session = cleave.Session(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    x = np.ones(50_000_000, np.float32)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes()
    y = session.run({"x": x})["y"]
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    assert int(peak.split()[1]) * 1024 - before < 1.5 * x.nbytes
    assert np.from_dlpack(y)[-1] == -1


def test_results_are_the_callers_own():
    text = (
        "(float[2] x) => (float[2] x, float[2] same, float[2] fixed) <float[2] fixed = {1, 2}> { same = Identity(x) }"
    )
    session = cleave.Session(parse(text))
    x = np.float32([3, 4])
    first = session.run({"x": x})
    for array in first.values():
        array[0] = 9
    second = session.run({"x": x})
    del session
    gc.collect()
    assert {name: list(array) for name, array in second.items()} == {"x": [3, 4], "same": [3, 4], "fixed": [1, 2]}


def test_ten_thousand_runs_on_eight_threads_neither_grow_nor_differ(decoder):
    session = cleave.Session(cleave.compile(decoder, verify=False), threads=1)
    (name,) = session.inputs
    feed = {name: np.random.default_rng(0).standard_normal((1, 4, 2, 2), np.float32)}
    (expected,) = session.run(feed).values()

    def is_right(_):
        return np.array_equal(*session.run(feed).values(), expected)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(2000)))
        before = resident_bytes()
        assert all(all(pool.map(is_right, range(1000))) for _ in range(10))
        assert resident_bytes() - before < 16 << 20


def test_unequal_sizes_of_one_name_are_refused():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        main (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }""")
    with pytest.raises(cleave.Error, match='the size "n"'):
        cleave.Session(model).run({"a": np.ones(1, np.float32), "b": np.ones(3, np.float32)})
