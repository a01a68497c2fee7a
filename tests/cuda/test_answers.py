"""Cases whose answers depend on the values of their inputs, or on kernels that only a real GPU chooses."""

import decoders
import numpy as np
import pytest
from gpu_models import decoder_feed, exported_decoder, padded_attention, padded_feed
from hardware import difference
from random_graphs.generator import generate
from support import make_model, noise
from test_results import PRECISIONS, compiled, masked_attention, projected_attention


def assert_same_answers(model, folder, precision, **inputs):
    assert not difference(folder / "source.onnx", compiled(model, folder, precision), **inputs)


@pytest.mark.parametrize(("size", "context"), [(64, "c"), (20, "c"), (64, "x")])
def test_an_unusual_scale(tmp_path, size, context):
    assert_same_answers(projected_attention(2, size, context, scale=0.5), tmp_path, "fp16")


@PRECISIONS
@pytest.mark.parametrize(("queries", "keys"), [(256, 77), (260, 77), (256, 80), ("T", "T")])
def test_padded_keys(tmp_path, queries, keys, precision):
    assert_same_answers(masked_attention(f"B,1,1,{keys}", queries, keys), tmp_path, precision)


@PRECISIONS
@pytest.mark.parametrize("tokens", [77, 320])
def test_masked_heads_beyond_one_block_of_threads(tmp_path, tokens, precision):
    model = padded_attention(-np.inf, heads=33, kv_heads=33, size=128)
    assert_same_answers(model, tmp_path, precision, feed=padded_feed(tokens, 5, width=33 * 128))


@PRECISIONS
@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize(("tokens", "padding"), [(77, 5), (320, 0), (320, 200)])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_rows_and_whole_blocks_of_padding(tmp_path, fill, tokens, padding, kv_heads, precision):
    feed = padded_feed(tokens, padding)
    if precision == "fp16" and np.isfinite(fill):
        # No finite fill of fp16 swallows the scores, so a row that sees no key has other answers than in the source.
        feed["visible"] |= np.eye(tokens, dtype=bool)
    assert_same_answers(padded_attention(fill, kv_heads=kv_heads), tmp_path, precision, feed=feed)


@PRECISIONS
@pytest.mark.parametrize(
    ("batch", "tokens", "past", "padding"),
    [
        (2, 5, 0, 0),
        (2, 1, 6, 0),
        (1, 3, 6, 0),
        (2, 3, 6, 0),
        (2, 1, 6, 2),
        (2, 64, 0, 9),
        (1, 300, 0, 0),
        (1, 1, 600, 0),
    ],
)
def test_an_exported_decoder(tmp_path, precision, batch, tokens, past, padding):
    assert_same_answers(exported_decoder(), tmp_path, precision, feed=decoder_feed(batch, tokens, past, padding))


@pytest.mark.parametrize(
    "settings", ["", ", local_window_size=9, rotary_interleaved=1, scale=0.3", ", softcap=2.0", ", smooth_softmax=1"]
)
@pytest.mark.parametrize(("tokens", "past", "batch"), [(40, 0, 1), (35, 6, 1), (1, 50, 1), (33, 0, 2)])
def test_a_decoder_of_onnxruntime_genai(tmp_path, settings, tokens, past, batch):
    assert_same_answers(decoders.decoder(settings), tmp_path, "fp16", feed=decoders.prompt(tokens, past, batch))


@pytest.mark.parametrize(
    "padding", ["pads=[1,0,1,2]", "pads=[2,1,0,1], strides=[2,2], ceil_mode=1", 'auto_pad="SAME_UPPER", strides=[2,1]']
)
def test_an_average_that_counts_uneven_padding(tmp_path, padding):
    text = f"""(float[N,2,H,W] x) => (float[N,2,?,?] y) {{
        y = AveragePool<kernel_shape=[3,3], count_include_pad=1, {padding}>(x) }}"""
    assert_same_answers(make_model(text, opset=19), tmp_path, "fp32", feed={"x": noise(2, 2, 6, 7)})


@pytest.mark.parametrize("seed", range(200))
def test_a_random_graph_that_is_right_as_a_source_is_right_as_a_result(tmp_path, seed):
    model, (feed, *_) = generate(seed)
    if any(output.name in feed for output in model.graph.output):
        pytest.skip("the provider may return an input before it has copied it")
    if any(np.size(tensor) == 0 or np.ndim(tensor) == 0 for tensor in feed.values()):
        pytest.skip("some kernels refuse empty tensors and scalars")
    source, result = tmp_path / "source.onnx", compiled(model, tmp_path, "fp32")
    if fault := difference(source, result, feed=feed):
        assert difference(source, source, feed=feed), fault
        pytest.skip("the provider is wrong on the source too")
