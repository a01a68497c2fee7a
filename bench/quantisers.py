"""The peers' 8-bit quantisers, with per-channel weights and no further tuning. Their files are kept in the zoo."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import ZOO
from samples import Feed, samples

# Without VNNI, products of full 8-bit weights saturate in both peers, and their documents advise 7 bits.
HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text()


def sample_folder(name: str, part: str) -> Path:
    folder = ZOO / name / part
    if not folder.exists():
        feeds = samples(name, part, 16 if part == "calibration" else 4)
        folder.mkdir(parents=True)
        for index, feed in enumerate(feeds):
            np.savez(folder / f"{index:02}.npz", allow_pickle=False, **feed)
    return folder


def feeds_of(name: str, part: str) -> list[Feed]:
    return [dict(np.load(file)) for file in sorted(sample_folder(name, part).iterdir())]


def ort_dynamic(name: str, source: Path, out: Path) -> None:
    from onnxruntime import quantization

    products = ["MatMul", "Gemm"]
    quantization.quantize_dynamic(source, out, products, per_channel=True, reduce_range=not HAS_VNNI)


def ort_static(name: str, source: Path, out: Path) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(feeds_of(name, "calibration"))

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, out, Reader(), per_channel=True, reduce_range=not HAS_VNNI, activation_type=unsigned
    )


def nncf_static(name: str, source: Path, out: Path) -> None:
    import nncf
    import openvino

    feeds = feeds_of(name, "calibration")
    graph = openvino.Core().read_model(source)
    graph.reshape({key: list(x.shape) for key, x in feeds[0].items()})
    fix = nncf.OverflowFix.DISABLE if HAS_VNNI else nncf.OverflowFix.ENABLE
    graph = nncf.quantize(
        graph,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=None if name == "resnet50" else nncf.ModelType.TRANSFORMER,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    )
    openvino.save_model(graph, out, compress_to_fp16=False)


@dataclass
class Quantiser:
    folder: str
    file: str
    quantise: Callable[[str, Path, Path], None]

    def file_for(self, name: str, source: Path) -> Path:
        out = ZOO / name / (self.folder if HAS_VNNI else f"{self.folder}-7bit") / self.file
        if not out.exists():
            out.parent.mkdir(exist_ok=True)
            self.quantise(name, source, out)
        return out


QUANTISERS = {
    quantiser.folder: quantiser
    for quantiser in (
        Quantiser("ort-dynamic", "model.onnx", ort_dynamic),
        Quantiser("ort-static", "model.onnx", ort_static),
        Quantiser("nncf", "model.xml", nncf_static),
    )
}
