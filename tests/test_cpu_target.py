"""What the steps of the cpu target make of a block together."""

import numpy as np
import onnx
import pytest
from support import assert_close, cleave, make_model, noise, operators, run_model, save


def compiled_operators(folder, text, feed, **weights):
    source, result = save(make_model(text, **weights), folder / "source.onnx"), folder / "result.onnx"
    cleave("compile", source, "-o", result)
    for kernels in (False, True):
        assert_close(run_model(result, feed, kernels=kernels), run_model(source, feed), 2e-5)
    return operators(result)


def test_a_gated_block_with_a_norm_of_channels_has_no_pass_beside_its_kernels(tmp_path):
    text = """(float[N,3,H,W] x) => (float[N,?,?,?] y) {
        image = Conv(x, first)
        mean = ReduceMean(image, channels)  centred = Sub(image, mean)  squares = Mul(centred, centred)
        variance = ReduceMean(squares, channels)  safe = Add(variance, epsilon)  deviation = Sqrt(safe)
        unit = Div(centred, deviation)  scaled = Mul(unit, gain)
        wide = Conv(scaled, up)  mixed = Conv<group=64, pads=[1,1,1,1]>(wide, taps)
        a, b = Split<axis=1, num_outputs=2>(mixed)  gated = Mul(a, b)
        deep = Conv(gated, down)  y = DepthToSpace<blocksize=2, mode="CRD">(deep) }"""
    weights = {
        "first": noise(24, 3, 1, 1),
        "channels": np.array([1]),
        "epsilon": np.array(1e-3, np.float32),
        "gain": noise(1, 24, 1, 1),
        "up": noise(64, 24, 1, 1) / 5,
        "taps": noise(64, 1, 3, 3) / 3,
        "down": noise(12, 32, 1, 1) / 5,
    }
    found = compiled_operators(tmp_path, text, {"x": noise(2, 3, 9, 11)}, **weights)
    assert found == [
        *["Transpose", "Convolution", "LayerNorm", "SeparableConvolution", "SeparableConvolution"],
        *["PixelShuffle", "Transpose"],
    ]


def test_a_head_that_transposes_the_embeddings_shares_them(tmp_path):
    text = """(int64[N] ids) => (float[N,600] y) {
        x = Gather(table, ids)  hidden = Tanh(x)  head = Transpose<perm=[1,0]>(table)  y = MatMul(hidden, head) }"""
    found = compiled_operators(tmp_path, text, {"ids": np.array([3, 599, 0])}, table=noise(600, 64))
    assert found == ["TiedLookup", "Tanh", "Linear"]


def test_what_follows_from_constants_is_left_for_the_runtime_to_fold(tmp_path):
    text = """(float[N,16,64,64] x) => (float[N,16,64,64] y) {
        bias = Gather<axis=1>(table, places)  y = Add(x, bias) }"""
    places = np.abs(np.arange(64) - np.arange(64)[:, None])
    found = compiled_operators(tmp_path, text, {"x": noise(1, 16, 64, 64)}, table=noise(16, 64), places=places)
    assert found == ["Gather", "Add"]
    assert {node.domain for node in onnx.load(tmp_path / "result.onnx").graph.node} == {""}


@pytest.mark.parametrize("masks", [1, 2, 3])
def test_attention_takes_several_masks_for_each_window(tmp_path, masks):
    sums = "  ".join(f"wide{i + 1} = Add(wide{i}, mask{i})" for i in range(masks))
    text = f"""(float[6,3,5,4] q, float[6,3,4,5] k, float[6,3,5,4] v) => (float[6,3,5,4] y) {{
        raw = MatMul(q, k)  wide0 = Reshape(raw, split)  {sums}
        scores = Reshape(wide{masks}, merged)  weights = Softmax(scores)  y = MatMul(weights, v) }}"""
    shapes = [(1, 2, 1, 5, 5), (3, 1, 3, 1, 5), (5, 5)][:masks]
    constants = {f"mask{i}": noise(*shape, seed=i) for i, shape in enumerate(shapes)}
    constants |= {"split": np.array([3, 2, 3, 5, 5]), "merged": np.array([6, 3, 5, 5])}
    feed = {"q": noise(6, 3, 5, 4), "k": noise(6, 3, 4, 5, seed=1), "v": noise(6, 3, 5, 4, seed=2)}
    assert "Attention" in compiled_operators(tmp_path, text, feed, **constants)


def test_scores_of_relative_positions_are_computed_only_where_they_are_read(tmp_path):
    text = """(float[B,3,T,8] q, int64[T,T] distances) => (float[?,T,T] y) {
        batch = Shape<end=1>(q)  heads = Mul(batch, three)  tokens = Shape<start=2, end=3>(q)
        merged = Concat<axis=0>(heads, tokens, eight)  rows = Reshape<allowzero=1>(q, merged)
        repeats = Concat<axis=0>(batch, ones)  copies = Tile(table, repeats)
        turned = Transpose<perm=[0,2,1]>(copies)  all = MatMul(rows, turned)
        shifted = Add(distances, middle)  clipped = Clip(shifted, low, high)
        sizes = Concat<axis=0>(heads, tokens, tokens)  places = Expand(clipped, sizes)
        y = GatherElements<axis=2>(all, places) }"""
    integers = {"three": [3], "eight": [8], "ones": [1, 1], "middle": 64, "low": 0, "high": 127}
    constants = {name: np.array(value) for name, value in integers.items()} | {"table": noise(3, 128, 8)}
    for tokens in (5, 70, 0):
        feed = {"q": noise(2, 3, tokens, 8), "distances": np.arange(tokens) - np.arange(tokens)[:, None]}
        found = compiled_operators(tmp_path, text, feed, **constants)
    assert found.index("Slice") < found.index("TransposedMatMul")
