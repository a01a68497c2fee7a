"""Exporters' custom nodes and --define. No stock runtime runs these sources, so the references are NumPy's."""

import numpy as np
import onnx
import pytest
import sampling
from support import assert_close, cleave, make_model, noise, run_model, save

IMAGES = noise(2, 3, 8, 9)
# Large, under one cell, partly outside, and empty.
ROIS = np.array([[0, 1, 2, 15, 13], [1, 4.2, 5.1, 4.9, 5.6], [1, -5, 9, 8.5, 21], [0, 6, 6, 6, 6]], np.float32)


@pytest.fixture
def translate(tmp_path):
    """Compiles a model's text to standard operators, and runs that."""

    def run(text, feed, *options, opset=11, imports="", **constants):
        source = save(make_model(text, opset, imports, **constants), tmp_path / "source.onnx")
        cleave("compile", source, "-o", tmp_path / "out.onnx", "--target", "onnx", *options)
        result = onnx.load(tmp_path / "out.onnx")
        assert [entry.domain for entry in result.opset_import] == [""]
        result.graph.ClearField("value_info")
        onnx.checker.check_model(result)
        return run_model(tmp_path / "out.onnx", feed)

    return run


def refusal(folder, text, *options, status=1, imports=""):
    source = save(make_model(text, 11, imports), folder / "source.onnx")
    return cleave("compile", source, "-o", folder / "out.onnx", *options, status=status).stderr


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize(
    ("samples", "spelling"),
    [(0, "output_height=2, output_width=3, mode"), (2, "aligned_height=2, aligned_width=3, pool_mode")],
)
def test_mmcv_roi_align(translate, mode, aligned, samples, spelling):
    text = f"""(float[2,3,H,W] x, float[R,5] rois) => (float[R,3,2,3] y) {{
        y = mmcv.MMCVRoiAlign<{spelling}="{mode}", aligned={aligned}, sampling_ratio={samples}, spatial_scale=0.5>
            (x, rois)
    }}"""
    pool = np.mean if mode == "avg" else np.max
    expected = [
        sampling.roi_align(IMAGES[int(roi[0])], roi[1:], (2, 3), 0.5, samples, aligned / 2, not aligned, pool)
        for roi in ROIS
    ]
    assert_close(translate(text, {"x": IMAGES, "rois": ROIS}, imports=', "mmcv": 1'), [np.stack(expected)])


@pytest.mark.parametrize("aligned", [0, 1])
def test_detectron_feature_extractor(translate, aligned):
    levels = [noise(1, 2, side, side) for side in (32, 16, 8, 4)]
    rois = np.array([[0, 0, 500, 480], [9, 9, 12, 11], [5, 5, 5, 90], [20, 30, 132, 142], [40, 8, 100, 99]], np.float32)
    text = f"""(float[R,4] rois) => (float[R,2,3,3] y, float[R,4] same) {{
        y, same = org.openvinotoolkit.ExperimentalDetectronROIFeatureExtractor
            <output_size=3, sampling_ratio=2, pyramid_scales=[16,32,64,128], aligned={aligned}, image_id=0>
            (rois, a, b, c, d)
    }}"""
    results = translate(
        text, {"rois": rois}, imports=', "org.openvinotoolkit": 1', **dict(zip("abcd", levels, strict=True))
    )
    assert_close(results, [sampling.pyramid_features(rois, levels, (16, 32, 64, 128), 3, 2, aligned), rois])


@pytest.mark.parametrize("domain", ["", "org.pytorch.aten."])
def test_aten_nodes_go_through_the_table(translate, domain):
    text = f"""(float[N,4] x, int64[3] i, int64[3] j) => (float[N,4] y, float[2,4] bags, float[N,4] normed) {{
        put = {domain}ATen<operator="index_put">(x, i, j, values, yes)
        rolled = {domain}ATen<operator="roll", overload_name="">(put, shifts, axes)
        y = Clip<min=-1.0, max=9.0>(rolled)
        bags, a, b, c = {domain}ATen<operator="embedding_bag", mode=1, sparse=0, scale_grad_by_freq=0>(x, j, offsets)
        normed = {domain}ATen<operator="layer_norm", normalized_shape=[4], eps=0.5, cudnn_enable=1>(x, gain, gain)
    }}"""
    x, i, j, values, gain = noise(5, 4), np.array([1, -1, 1]), np.array([2, 0, 2]), noise(3), noise(4)
    constants = {
        "yes": np.array(True),
        "shifts": np.array([1, -1]),
        "axes": np.array([0, -1]),
        "offsets": np.array([0, 1]),
    }
    imports = ', "org.pytorch.aten": 1'
    results = translate(text, {"x": x, "i": i, "j": j}, opset=9, imports=imports, values=values, gain=gain, **constants)
    put = x.copy()
    np.add.at(put, (i, j), values)
    normed = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * gain + gain
    assert_close(results, [np.roll(put, (1, -1), (0, 1)).clip(-1, 9), np.stack([x[2], x[[0, 2]].mean(0)]), normed])


def test_plugins(translate):
    text = """(float[2,3,H,W] x, float[2,27,H,W] shifts)
        => (float[2,3,H,W] a, float[2,3,H,W] b, float[2,3,H,W] c, float[2,4,H,W] d) {
        a = Plugin<name="HSigmoid", info="">(x)
        b = Plugin<name="HSwish", info="">(x)
        c = Plugin<name="MReLU", info="">(x, lift)
        d = Plugin<name="DCNv2", info="stride: 2">(x, shifts, weight, bias)
    }"""
    x, shifts, weight, bias, lift = IMAGES * 3, noise(2, 27, 8, 9) * 2, noise(4, 3, 3, 3), noise(4), noise(1)
    gate = np.clip(x + 3, 0, 6) / 6
    deformed = sampling.deformable_convolution(x, shifts[:, :18], 1 / (1 + np.exp(-shifts[:, 18:])), weight, bias)
    results = translate(text, {"x": x, "shifts": shifts}, weight=weight, bias=bias, lift=lift)
    assert_close(results, [gate, x * gate, np.maximum(x, 0) + lift, deformed])


BILINEAR = r"""(float[1,1,1,2] x) => (float[1,1,2,4] y) {
    y = Plugin<name="Bilinear", info="{\"scale_factor\": [2, 2]}">(x)
}"""


@pytest.mark.parametrize(("aligned", "row"), [("true", [0, 4, 8, 12]), ("false", [0, 3, 9, 12])])
def test_the_bilinear_plugin_follows_the_flag(translate, aligned, row):
    results = translate(BILINEAR, {"x": np.float32([[[[0, 12]]]])}, "--assume", f"align_corners={aligned}")
    assert_close(results, [np.float32([[[row, row]]])])


def test_a_missing_fact_is_asked_for(tmp_path):
    assert "--assume align_corners=true" in refusal(tmp_path, BILINEAR)
    assert "true or false" in refusal(tmp_path, BILINEAR, "--assume", "align_corners=maybe", status=2)


@pytest.mark.parametrize(
    ("opset", "upsample", "add"),
    [
        (6, "Upsample<height_scale=2.0, width_scale=3.0>(x)", "Add<broadcast=1, axis=1>(up, flat)"),
        (9, "Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", "Add(up, column)"),
        (11, "Upsample(x, scales)", "Add(up, column)"),
    ],
)
def test_old_upsample(translate, opset, upsample, add):
    text = f"(float[2,3,8,9] x) => (float[2,3,16,27] y) {{ up = {upsample}  y = {add} }}"
    constants = {"flat": noise(3), "column": noise(3).reshape(3, 1, 1), "scales": np.float32([1, 1, 2, 3])}
    expected = IMAGES.repeat(2, 2).repeat(3, 3) + constants["column"]
    assert_close(translate(text, {"x": IMAGES}, opset=opset, **constants), [expected])


def test_all_that_resists_is_listed_at_once(tmp_path):
    message = refusal(
        tmp_path,
        """(float[2] x) => (float[2] y) {
            a = ATen<operator="zeta">(x)  b = ATen<operator="zeta">(a)  y = Plugin<name="Odd">(b)
        }""",
    )
    assert '(2 nodes, first "a"): zeta' in message
    assert '"Odd" is unknown' in message


DEFINED = "(float[N] x) => (float[N] y) { a = acme.Leak<slope=0.5>(x)  y = acme.Leak(a) }"
LEAK = """<domain: "acme", opset_import: ["": 20]>
    Leak <slope: float = 0.25> (x) => (y) { y = mine.Inner<alpha: float = @slope>(x) }
    <domain: "mine", opset_import: ["": 20]>
    Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""


def test_a_definition_gets_attributes_defaults_and_other_definitions(translate, tmp_path):
    (tmp_path / "ops.onnxtxt").write_text(LEAK)
    results = translate(
        DEFINED, {"x": np.float32([-8, 8])}, "--define", tmp_path / "ops.onnxtxt", imports=', "acme": 1'
    )
    assert_close(results, [np.float32([-1, 8])])


@pytest.mark.parametrize(
    ("definition", "wanted"),
    [
        ("Leak (x) => (y) { y = Relu(x", "cannot read the definitions"),
        ("", "no function"),
        (LEAK + LEAK, "twice"),
        ('<domain: "acme"> Leak (x) => (y) { y = acme.Leak(x) }', "nested"),
        ("Leak (x) => (y) { y = Rilu(x) }", "Rilu"),
        ("Leak (x) => (y) { y = Shape(x) }", "where the model has"),
    ],
)
def test_a_bad_definition_is_refused(definition, wanted, tmp_path):
    (tmp_path / "ops.onnxtxt").write_text(definition)
    assert wanted in refusal(tmp_path, DEFINED, "--define", tmp_path / "ops.onnxtxt", imports=', "acme": 1')
