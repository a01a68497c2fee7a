"""Each limit in src/targets/cuda/support.cc has a cause: just beyond it, the provider fails. This also shows that the
mock notices such failures."""

import numpy as np
import pytest
from gpu_models import blocked_layer_with_bias
from support import make_model, noise, save


@pytest.fixture
def run(tmp_path):
    def run_node(providers, inputs, node, opset=18, **constants):
        model = make_model(f"({inputs}) => (y) {{ {node} }}", opset, ', "com.microsoft": 1', **constants)
        path = save(model, tmp_path / "node.onnx")
        return [provider.run(path) for provider in providers]

    return run_node


def failures(runs):
    return [bool(run.error) for run in runs]


@pytest.mark.parametrize(("heads", "size"), [(32, 128), (16, 126), (8, 127)])
def test_packed_heads_must_fit_one_block(run, providers, heads, size):
    for count, fails in ((heads, False), (heads + 1, True)):
        node = f"y = com.microsoft.MultiHeadAttention<num_heads={count}>(x)"
        assert failures(run(providers, f"float[1,2,{count},3,{size}] x", node)) == [fails] * 2


@pytest.mark.parametrize(("keys", "fails"), [(77, True), (80, False)])
def test_the_rows_of_a_bias_must_be_aligned(run, providers, keys, fails):
    inputs = f"float16[1,64,16] q, float16[1,{keys},16] k, float16[1,1,64,{keys}] bias"
    node = "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k, , , bias)"
    assert failures(run(providers, inputs, node)) == [fails] * 2


def test_one_kernel_ignores_the_scale(run, old_gpus):
    node = "y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5>(q, k, k)"
    assert [each.scales for each in run(old_gpus, "float16[1,4,128] q, float16[1,7,128] k", node)] == [[0.125]] * 2


@pytest.mark.parametrize(("channels", "fails"), [(4, False), (3, True)])
def test_a_group_must_have_an_even_number_of_channels(run, providers, channels, fails):
    node = "y = com.microsoft.GroupNorm<groups=2, activation=0>(x, gain, gain)"
    runs = run(providers, f"float[1,4,4,{2 * channels}] x", node, gain=noise(2 * channels))
    assert failures(runs) == [fails] * 2


@pytest.mark.parametrize(("width", "fails"), [(2560, False), (2048, True)])
def test_a_gate_has_only_a_few_widths(run, providers, width, fails):
    runs = run(providers, f"float[1,2,{width}] x", "y = com.microsoft.BiasSplitGelu(x, bias)", bias=noise(width))
    assert failures(runs) == [fails] * 2


def test_grouped_attention_needs_fp16_and_heads_of_a_multiple_of_8(run, providers):
    def attend(element, size):
        node = "y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, , , last, total)"
        return run(providers, f"{element}[1,3,{size}] x", node, last=np.int32([2]), total=np.array(3, np.int32))

    assert [each.on_gpu["GroupQueryAttention"] for each in attend("float16", 16)] == [1, 1]
    assert [each.on_cpu["GroupQueryAttention"] for each in attend("float", 16)] == [1, 1]
    assert failures(attend("float16", 20)) == [True, True]


def test_the_oldest_release_takes_no_bias_in_a_blocked_product(providers, tmp_path):
    assert "does not support bias" in providers[0].run(save(blocked_layer_with_bias(), tmp_path / "node.onnx")).error


def test_the_oldest_release_crashes_on_a_bias_without_a_name(run, providers):
    (result,) = run(providers[:1], "float[1,4,4,2] x", 'y = com.microsoft.NhwcConv(x, k, "")', k=noise(2, 1, 1, 2))
    assert "crashed" in result.error


@pytest.mark.parametrize(("opset", "copies"), [(21, 0), (22, 2)])
def test_opset_22_sends_a_pool_to_the_cpu(run, providers, opset, copies):
    nodes = "a = Relu(x)  b = MaxPool<kernel_shape=[2,2]>(a)  y = Tanh(b)"
    assert [each.copies for each in run(providers, "float[1,2,4,4] x", nodes, opset)] == [copies] * 2
