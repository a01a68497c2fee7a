"""cleave.ops against NumPy. bench/ops.py holds it against PyTorch."""

import cleave
import numpy as np
import pytest
from cleave import ops
from numpy.testing import assert_allclose, assert_array_equal


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def cubic(distance):
    d = np.abs(distance)
    return np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, np.where(d < 2, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4), 0))


def resampling_matrix(before, after, kernel, align_corners):
    places = np.linspace(0, before - 1, after) if align_corners else (np.arange(after) + 0.5) * before / after - 0.5
    matrix = np.zeros((after, before))
    for tap in range(-2, before + 2):
        matrix[:, np.clip(tap, 0, before - 1)] += kernel(places - tap)
    return matrix


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("mode", "kernel"), [("bilinear", lambda d: np.maximum(1 - np.abs(d), 0)), ("bicubic", cubic)])
def test_interpolate(mode, kernel, align_corners):
    x = noise(2, 3, 7, 10)
    expected = resampling_matrix(7, 12, kernel, align_corners) @ x @ resampling_matrix(10, 4, kernel, align_corners).T
    assert_allclose(ops.interpolate(x, (12, 4), mode=mode, align_corners=align_corners), expected, atol=1e-5)


def test_interpolate_nearest():
    x = noise(1, 2, 5, 10)
    assert_array_equal(ops.interpolate(x, scale_factor=2), x.repeat(2, 2).repeat(2, 3))
    assert ops.interpolate(x, scale_factor=0.7).shape == (1, 2, 3, 7)
    with pytest.raises(cleave.UsageError, match="either a size or"):
        ops.interpolate(x)


def test_matmul_top_k_and_slice():
    a, b = noise(2, 1, 3, 4), noise(5, 4, 6)
    assert_allclose(ops.matmul(a, b), a @ b, atol=1e-5)
    values, indices = ops.top_k(b, 2, axis=1, largest=False)
    assert_array_equal(indices, np.argsort(b, 1)[:, :2])
    assert_array_equal(values, np.sort(b, 1)[:, :2])
    assert_array_equal(ops.slice(b, [-1, 1], [-100, 3], [2, 0], [-2, 1]), b[1:3, :, ::-2])
    assert_array_equal(ops.slice(b, [1], [2]), b[1:2])


@pytest.mark.parametrize(
    ("shape", "n", "axis"), [((16,), None, -1), ((3, 10), None, 1), ((9, 2, 3), 4, 0), ((2, 5), 12, -1)]
)
def test_rfft(shape, n, axis):
    x = noise(*shape)
    assert ops.rfft(x, n, axis).dtype == np.complex64
    assert_allclose(ops.rfft(x, n, axis), np.fft.rfft(x, n, axis), atol=1e-4)
    assert_allclose(ops.rfft(x.astype(np.float64), n, axis), np.fft.rfft(x.astype(np.float64), n, axis), atol=1e-9)


@pytest.mark.parametrize("center", [False, True])
def test_stft(center):
    x, window = noise(2, 100), np.hanning(12).astype(np.float32)
    padded = np.pad(x, [(0, 0), (8, 8)], "reflect") if center else x
    frames = np.lib.stride_tricks.sliding_window_view(padded, 16, 1)[:, ::5]
    expected = np.fft.rfft(frames * np.pad(window, 2)).transpose(0, 2, 1)
    assert_allclose(ops.stft(x, 16, 5, window, center), expected, atol=1e-4)
    assert_allclose(ops.stft(x[0], 16, 5, center=center), np.fft.rfft(frames[0]).T, atol=1e-4)


def test_any_operator():
    x = noise(4, 6)
    assert_allclose(ops.op("LeakyRelu", x, alpha=2), np.where(x < 0, 2 * x, x))
    assert_array_equal(ops.op("Clip", x, None, np.float32(0)), np.minimum(x, 0))
    assert_array_equal(ops.op("ArgMax", x, axis=-1, keepdims=False), x.argmax(-1))
    assert_array_equal(ops.op("Transpose", x, perm=(1, 0)), x.T)
    assert_array_equal(ops.op("Split", x, axis=1, num_outputs=3), np.split(x, 3, 1))
    assert_array_equal(ops.op("ConstantOfShape", [2], value=np.int32([7])), np.int32([7, 7]), strict=True)
    assert len(ops.op("Unique", x, outputs=4)) == 4
    assert_allclose(ops.op("com.microsoft.QuickGelu", x, alpha=1.0), x / (1 + np.exp(-x)), atol=1e-6)
    for name, arguments in (("Nonsense", [x]), ("Add", [x]), ("MatMul", [x, x])):
        with pytest.raises(cleave.Error, match=name):
            ops.op(name, *arguments)


def test_sessions_are_shared_by_operator_attributes_and_types():
    ops.configure(threads=1)
    counts = []
    for array, axis in ((noise(2, 3), 0), (noise(4, 5, 6), 0), (noise(2, 3), 1), (noise(2, 3).astype(np.float64), 1)):
        ops.op("Softmax", array, axis=axis)
        counts.append(ops.session_count())
    assert counts == [1, 1, 2, 3]
    with pytest.raises(cleave.Error, match="no CUDA provider"):
        ops.configure(device="cuda")
    ops.configure()
    assert ops.session_count() == 0
