"""Makes the programs beside this file, with PyTorch's results for them. The tests themselves need no PyTorch.

Run it with the benchmarks' Python: make.py [NAME...]. Each NAME.pt2 gets a NAME.npz of two runs at different sizes.
"""

import io
import json
import sys
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn, randint, randn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).parent
PROGRAMS = {}


def program(*runs, core=False, only_core=False):
    """Registers a function or module class. Axes in which the runs differ are exported as dynamic."""

    def register(definition):
        PROGRAMS[definition.__name__.lower()] = definition, runs, only_core
        if core:
            PROGRAMS[definition.__name__.lower() + "_core"] = definition, runs, True
        return definition

    return register


torch.manual_seed(0)


@program([randn(6, 5, 8), randn(3)], [randn(7, 4, 9), randn(2)])
def slicing(x, short):
    n = short.shape[0]
    rolls = x.roll(n, -1), x.roll((-1, 23), (0, 2)), x.roll(x.shape[1]), x.flip(-1, 0), x.rot90(1, (1, 2))
    slices = x[n:], x[:, -n:], x[..., 1:-1:2], x.narrow(-1, -n, n - 1), x.narrow(0, 1, n), x[n - 1], x[:, 9:]
    pads = F.pad(x, (n, -1), value=2.5), *(F.pad(x, (2, -1, 0, n), mode) for mode in ("reflect", "replicate"))
    products = torch.tensordot(x, x, ([0, -1], [0, -1])), torch.tensordot(x[0], short, 0)
    return *rolls, *slices, *pads, *products, F.pad(x, (2, 1), "circular"), x.unfold(2, 3, 2), x.diagonal(1, 0, 2)


@program(
    [randn(4, 5, 3), torch.tensor([0, -1, 0, 3, 0]), torch.tensor([1, 2, 1, -1, -2]), randn(70)],
    [randn(6, 3, 3), torch.tensor([2, 2, -4]), torch.tensor([0, 0, 1]), randn(60)],
    core=True,
)
def scattering(x, i, j, source):
    mask, distinct = x > 0, torch.arange(2)
    added = x.index_put((i, j), x[0, 0], True), x.index_put((i[:, None], j), x[0, 0, 0], True)
    apart = x.clone()
    apart[distinct, :, distinct + 1] = x[1, :, 0]
    apart[:, mask[0, :, 0]] = -1
    masked = x.index_put((mask,), x[mask] * 2), x.index_put((mask[..., 0],), x[0, 0], True)
    read = x[i, :, j], x[:, j, j], x[i[:, None], j], x[mask[..., 0]]
    return *added, apart, *masked, *read, x.masked_scatter(mask, source), x.masked_scatter(mask[0, 0], source)


@program(
    [torch.tensor([[1, torch.nan, 1, torch.inf, -0.0, 0, -torch.inf]] * 2), randint(3, (5, 20))],
    [randn(3, 9).round(), randint(3, (4, 33))],
)
def sorting(x, ties):
    return [
        tensor.sort(dim=axis, descending=descending, stable=True)
        for tensor, axis, descending in product((x, ties, ties > 0), (-1, 0), (False, True))
    ]


@program(
    [randn(6, 3), torch.tensor([1, 5, 2, 2, 0, 5, 3]), torch.tensor([0, 1, 2, 2, 7]), randn(7)],
    [randn(6, 3), torch.tensor([4, 4, 1, 5]), torch.tensor([0, 0, 4]), randn(4)],
    core=True,
)
def bags(table, ids, offsets, weights):
    results = [
        F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=padding, include_last_offset=has_last)
        for mode, padding, has_last in product(("sum", "mean", "max"), (None, -1), (False, True))
    ]
    return *results, F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, padding_idx=2)


@program([randn(2, 2, 7, 8, 9).round()], [randn(3, 2, 10, 7, 6).round()])
def pooling(x):
    settings = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    pools = (F.max_pool3d, x), (F.max_pool2d, x[0]), (F.max_pool2d, x[0, 0]), (F.max_pool1d, x[0, 0])
    largest = [pool(image, **settings, dilation=2, return_indices=True) for pool, image in pools]
    means = [F.avg_pool2d(x[0], **settings, **more) for more in ({}, {"divisor_override": 2})]
    return largest, means, F.adaptive_avg_pool2d(x[0], (3, 4)), F.adaptive_max_pool2d(x[0], (4, 5), True)


@program([randn(1, 2, 6, 10), randn(14, 7)], [randn(1, 2, 11, 7), randn(5, 23)])
def interpolation(x, like):
    results = []
    for target in ({"size": like.shape}, {"scale_factor": 2}, {"scale_factor": (0.7, 1.6)}):
        results += [F.interpolate(x, mode=mode, **target) for mode in ("nearest", "nearest-exact", "area")]
        for mode, aligned, antialias in product(("bilinear", "bicubic"), (False, True), (False, True)):
            results.append(F.interpolate(x[:, :1], mode=mode, align_corners=aligned, antialias=antialias, **target))
    line, volume = x[0, :1], x[:, None]
    return results, F.interpolate(line, None, 1.3, "linear"), F.interpolate(volume, (3, 2, 5), None, "trilinear", True)


def boxes(count):
    corners = torch.rand(count, 2) * 16 - 2
    return torch.cat([randint(2, (count, 1)), corners, corners + torch.rand(count, 2) ** 3 * 14], 1)


@program([randn(2, 2, 6, 7), boxes(9)], [randn(2, 2, 9, 5), boxes(6)])
def regions(x, rois):
    ops, kernel = torchvision.ops, x[:, :, :3, :3]
    pooled = [ops.roi_align(x, rois, (2, 3), 0.5, *settings) for settings in product((-1, 2), (False, True))]
    offsets = x.repeat(1, 18, 1, 1) * (torch.arange(36) - 18.0).view(-1, 1, 1) / 8
    deformed = ops.deform_conv2d(x, offsets, kernel, padding=1, mask=offsets[:, :18])
    return pooled, deformed, ops.nms(rois[:, 1:], rois.sum(1), 0.05)


@program([randn(4, 6)], [randn(5, 6)], core=True)
def writes(source):
    x = source * 2
    row, turned, (left, right) = x[1], x.t(), x.chunk(2, 1)
    copied, same = turned.contiguous(), x.contiguous()
    reshaped_copy, reshaped_view = turned.reshape(-1), x.reshape(-1)
    left.add_(right)
    turned[::2, -1].zero_()
    before = row.clone()
    x.diagonal().mul_(3)
    copied.relu_()
    reshaped_copy[0] = 7
    reshaped_view[3:9].neg_()
    x.to(torch.float64).fill_(1)
    x.to(torch.float32)[0].sub_(1)
    x.to(torch.float32, copy=True).zero_()
    same.unsqueeze(0)[:, 2].copy_(torch.arange(6))
    return x, row, before, turned, right, copied, reshaped_copy, reshaped_view


@program([randn(5).half(), randint(-9, 9, (5,), dtype=torch.int32), randn(()).double()])
def promotion(half, integers, scalar):
    small, flags = integers.to(torch.uint8), integers > 0
    mixed = half + scalar, integers * 2.5, integers + scalar, small + integers.to(torch.int8), small * 30, flags + flags
    divided = (
        integers / 2,
        integers // -4,
        integers % -4,
        integers.fmod(4),
        torch.div(integers, 4, rounding_mode="trunc"),
    )
    return *mixed, *divided, flags.sum(), flags + 1, integers.exp(), torch.where(flags, 1, 0.5), integers**3


@program([randn(3, 4).abs(), torch.tensor(3)], [-randn(5, 4).abs(), torch.tensor(0)])
class Control(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, steps):
        def step(i, y):
            return i + 1, torch.cond(i % 2 == 0, lambda y: self.layer(y), lambda y: y + x, (y,))

        chosen = torch.cond(x.sum() > 0, lambda: x.sin(), lambda: x * x.shape[0])
        with torch.no_grad():
            chosen = chosen + 1
        return torch.while_loop(lambda i, _: i < steps, step, (torch.tensor(0), chosen))


@program([randint(50, (2, 5))], [randint(50, (3, 7))])
class Weights(nn.Module):
    """Tied, strided and offset weights, a buffer that is not saved with them, and named results."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 96), nn.Linear(96, 50, bias=False)
        self.head.weight = self.embed.weight
        self.turned = nn.Parameter(randn(9, 50)[2:].t())
        self.register_buffer("shift", randn(7), persistent=False)

    def forward(self, ids):
        logits = self.head(self.embed(ids)) / 96
        return {"logits": logits, "mixed": logits @ self.turned + self.shift + torch.tensor([1.0] * 7)}


@program([randn(2, 5, 8)], [randn(3, 7, 8)])
class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), nn.GRU(8, 3)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        heads = x.unflatten(-1, (4, 2)).transpose(1, 2)
        hides_rows = (x[:, None, :, :1] > 0) & (x[:, None, None, :, 1] > 0)
        shared = F.scaled_dot_product_attention(heads, heads[:, :2], heads[:, 2:], hides_rows, enable_gqa=True)
        return shared, F.scaled_dot_product_attention(x, x, x, is_causal=True), self.encoder(x)


@program([randn(2, 5, 8)])
class Recurrent(Layers):
    def forward(self, x):
        return self.lstm(x), self.gru(x)


@torch.library.custom_op("acme::blend", mutates_args=())
def blend(a: torch.Tensor, b: torch.Tensor, weight: float) -> torch.Tensor:
    return a + weight * b


@torch.library.custom_op("acme::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


blend.register_fake(lambda a, b, weight: torch.empty_like(a))


@program([randn(3, 4)], [randn(5, 4)])
def unknown(x):
    y = blend(blend(x, x.cos(), 2), x, 0.25)
    double_in_place(y[0])
    return y, x.sin()


@program([randn(3)])
class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        return self.total.add_(x) * 2


@program([randn(3), randn(2)], [randn(3), randn(2)], core=True)
class Caching(nn.Module):
    """Writes a buffer through a view, another as a whole, and one of its inputs."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 3))
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def forward(self, x, running):
        self.rows[1:].index_add_(0, self.step[None], x[None])
        self.step.add_(1)
        return self.rows.sum(0) * running.mul_(2).sum() + self.step


def with_nans(*shape):
    return torch.where(torch.rand(shape) < 0.15, torch.nan, randn(shape))


@program([with_nans(2, 2, 6, 8)], [with_nans(3, 2, 4, 6)])
def nans(x):
    x = torch.where(x > 1.5, torch.inf, x)
    extremes = x.amax(-1), x.amin((0, 1)), x.max(), x.max(2), x.min(-1, True), x.argmax(), x.norm(torch.inf, 1)
    pools = F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, return_indices=True), F.adaptive_max_pool2d(x, 1)
    weights = (x - x.amax(-1, True)).exp()
    return extremes, pools, x.topk(3).values, x.topk(5, largest=False).values, weights / weights.sum(-1, True)


@program(
    [
        torch.tensor([-1.0, 0.3, 4, 9]),
        torch.tensor([1e4, 6e4]).half(),
        torch.tensor([[1_700_000_000_000_000_001, 2], [3, -5]]),
        randn(1, 4, 10, 10),
    ]
)
def edges(x, half, large, image):
    tails = x.erfc().log(), (x * -5).sigmoid().log(), (x.double() * 2).erfc().log()
    lengths = torch.hypot(x * 1e20, x * 3e20) / 1e20, torch.hypot(x * 1e-30, x * 3e-30) * 1e30
    halves = half * 1e-8 * 1000, half / 1e6, half * torch.tensor(1e-8) * 1000
    integers = large.sum(), large.sum(0, True), large.prod(0)
    resized = [F.interpolate(image[:, :1], scale_factor=factor) for factor in (1.05, 2.08, (1.05, 12.5))]
    normed = [torch._weight_norm(image[0], image[0, :1, :, :1], axis) for axis in (-2, -1)]
    return tails, lengths, halves, integers, resized, normed, x[x > 9].mean(), torch.lerp(x * 1e9, x, 1.0)


@program([randn(3, 5)], [randn(2, 9)])
def running_products(x):
    return x.cumprod(0), x.cumprod(1)


@program([randn(2, 40)], [randn(3, 53)])
def spectra(x):
    fft, fixed = torch.fft, x[:, :12].unflatten(1, (3, 4))
    short_time = [
        torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True),
        torch.stft(x[0], 9, 5, 6, torch.hamming_window(6), False, normalized=True, onesided=False, return_complex=True),
    ]
    open_lengths = fft.rfft(x, norm="forward"), fft.ifft(x), fft.fftshift(fft.fft2(fixed, dim=(0, 2), norm="ortho"))
    fixed_lengths = fft.fft(fixed, 7, 1), fft.rfft2(fixed), fft.ifftn(fixed, (2, 5)), fft.ihfft(fixed)
    a, b = fft.fft(fixed), torch.polar(fixed.abs() + 1, fixed)
    arithmetic = a * b.conj() + 2, (fixed - a) / b, torch.exp(1j * fixed), a.transpose(1, 2)[:, 1:] @ b, a.sum(1) / 3
    real = fft.irfft(fft.rfft(x)), fft.irfft2(a, (3, 5)), fft.hfft(a), a.abs(), b.angle(), a.real, a.imag
    restored = torch.istft(short_time[0], 16, 4, window=torch.hann_window(16))
    pairs = [torch.view_as_real(z.resolve_conj()) for z in (*short_time, *open_lengths, *fixed_lengths, *arithmetic)]
    return pairs, real, restored, fft.fftfreq(5, 0.1), fft.rfftfreq(6), fft.ifftshift(x, 1)


@program([randn(2, 40)], only_core=True)
def transforms(x):
    spectrum = torch.stft(x, 16, window=torch.hann_window(16), return_complex=True)
    return spectrum.abs(), torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho")), torch.fft.ifft(spectrum).imag


@program([randn(1)])
def windows(_):
    makers = torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window, torch.kaiser_window
    return [make(length, periodic) for make, length, periodic in product(makers, (1, 6), (False, True))]


@program([randn(3, 4, 1)], [randn(2, 4, 1)])
def squeezing(x):
    return (x.squeeze() + 1).softmax(-1), x.squeeze(0).reshape(-1)


@program([randn(3, 4)], [randn(2, 4)])
def squeezed_sum(x):
    return x.squeeze(0).sum(0)


@program([randn(3, 3)])
def hidden_alias(x):
    y = x.clone()
    torch.einsum("ii->i", y).zero_()
    return y


@program([randn(4).abs()], [randn(7).abs()])
def guarded(x):
    torch._assert_async((x >= 0).all(), "x must not be negative")
    return x * 2 if x.shape[0] % 3 == 1 else x * 3


LENGTH = torch.export.Dim("length", min=3, max=8)
SHAPES = {"bounded": ({0: LENGTH}, {0: 2 * LENGTH + 1})}


@program([randn(3), randn(7)], [randn(8), randn(17)])
def bounded(x, y):
    return x * (2 if x.shape[0] <= 8 else 3) + y.sum()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def without_this_machine(name, content):
    """Stack traces keep only this file's name."""
    if not name.endswith("models/model.json"):
        return content
    text = content.decode().replace(f"{HERE.resolve()}/", "").replace(str(Path(torch.__file__).parents[1]), "")
    return json.dumps(json.loads(text), separators=(",", ":"))


def make(name):
    definition, runs, is_core = PROGRAMS[name]
    torch.manual_seed(0)
    module = (definition() if isinstance(definition, type) else Function(definition)).eval()
    pairs = zip(runs[0], runs[-1], strict=True)
    free = tuple({i: torch.export.Dim.AUTO for i in range(a.dim()) if a.shape[i] != b.shape[i]} for a, b in pairs)
    free = SHAPES.get(name, free)
    shapes = (free,) if isinstance(module, Function) else free
    exported = torch.export.export(module, tuple(x.clone() for x in runs[0]), dynamic_shapes=shapes)
    whole = io.BytesIO()
    torch.export.save(exported.run_decompositions() if is_core else exported, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(HERE / f"{name}.pt2", "w") as packed:
        for entry in source.namelist():
            if "sample_inputs" not in entry and "serialization_id" not in entry:
                method = zipfile.ZIP_DEFLATED if entry.endswith(".json") else zipfile.ZIP_STORED
                packed.writestr(zipfile.ZipInfo(entry), without_this_machine(entry, source.read(entry)), method, 9)

    arrays = {}
    for run, inputs in enumerate(runs):
        arrays |= {f"{run}/input/{i}": x.numpy() for i, x in enumerate(inputs)}
        outputs = tree_leaves(module(*(x.clone() for x in inputs)))
        arrays |= {f"{run}/output/{i}": y.detach().resolve_neg().numpy() for i, y in enumerate(outputs)}
    np.savez_compressed(HERE / f"{name}.npz", **arrays)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or PROGRAMS:
        make(chosen)
