"""The models of fixtures/, each with the answers that its own framework gave."""

import json
import struct
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from support import cleave

FIXTURES = Path(__file__).parent / "fixtures"


def case_names(framework):
    with zipfile.ZipFile(FIXTURES / f"{framework}.zip") as archive:
        return [name.split("/")[0] for name in archive.namelist() if name.endswith("/case.json")]


@cache
def unpacked(framework):
    folder = tempfile.TemporaryDirectory()
    with zipfile.ZipFile(FIXTURES / f"{framework}.zip") as archive:
        archive.extractall(folder.name)
    return folder


@dataclass
class Case:
    folder: Path
    model: Path
    flags: list

    def runs(self):
        for inputs in sorted(self.folder.glob("inputs_*.npz")):
            yield dict(np.load(inputs)), dict(np.load(str(inputs).replace("inputs_", "expected_")))

    def compile(self, output, *flags):
        cleave("compile", self.model, "-o", output, *self.flags, *flags, cwd=self.folder)
        return output

    def check(self, run):
        """`run` takes a dictionary of arrays, and gives one."""
        for inputs, expected in self.runs():
            assert_same_arrays(run(inputs), expected)


def load_case(framework, name):
    folder = Path(unpacked(framework).name) / name
    stated = json.loads((folder / "case.json").read_text())
    return Case(folder, folder / stated["model"], stated["flags"])


def is_close(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    return np.allclose(got, want, 1e-4, 2e-5, equal_nan=True) if want.dtype.kind == "f" else np.array_equal(got, want)


def assert_same_arrays(actual, expected):
    assert actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    wrong = [name for name, want in expected.items() if not is_close(actual[name], want)]
    assert not wrong, f"{wrong} differ; the first is {actual[wrong[0]]!r}, expected {expected[wrong[0]]!r}"


def named_results(session):
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def masked_checksum(data):
    """CRC-32C, as TensorFlow's files have it."""
    checksum = 0xFFFFFFFF
    for byte in data:
        checksum ^= byte
        for _ in range(8):
            checksum = (checksum >> 1) ^ (0x82F63B78 * (checksum & 1))
    checksum ^= 0xFFFFFFFF
    return struct.pack("<I", (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def refusal(model, tmp_path, *flags, status=1):
    output = tmp_path / "refused.onnx"
    message = cleave("compile", model, "-o", output, *flags, status=status).stderr
    assert not output.exists()
    return message
