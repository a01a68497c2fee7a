"""--report"""

import re
from html.parser import HTMLParser

from support import DECODER, cleave, cleave_json, make_model, noise, save


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_has_the_facts_of_the_json(tmp_path):
    report = cleave_json("compile", DECODER, "-o", tmp_path / "out.onnx", "--report", tmp_path / "out.html")
    text = Page(tmp_path / "out.html").text
    assert "Convolution" in {time["name"] for time in report["times_after"]}
    for name in [
        *report["before"]["operators"],
        *report["rewrites"],
        *(time["name"] for time in report["times_before"]),
    ]:
        assert name in text
    assert f"{report['verification']['outputs'][0]['relative_l2']:.1e}" in text
    assert not re.search("https?:|src=|href=", (tmp_path / "out.html").read_text())


def test_a_near_miss_is_told_and_names_are_escaped(tmp_path):
    text = """(float[N,8] x) => (float[N,8] y) <int64[1] first = {0}, float epsilon = {1e-5}> {
        square = Mul(x, x)  mean = ReduceMean(square, first)  safe = Add(mean, epsilon)  root = Sqrt(safe)
        unit = Div(x, root)  y = Mul(unit, gain) }"""
    model = make_model(text, gain=noise(8))
    hostile = "<script>alert('x')</script>"
    for node in model.graph.node:
        node.name = hostile + node.output[0]
    report = cleave_json("compile", save(model, tmp_path / "m.onnx"), "--report", tmp_path / "out.html")
    page = Page(tmp_path / "out.html")
    assert report["near_misses"][0]["reason"] in page.text
    assert hostile in page.text
    assert "script" not in page.tags


def test_a_page_that_cannot_be_written_leaves_nothing(tmp_path):
    cleave("compile", DECODER, "-o", tmp_path / "out.onnx", "--report", tmp_path / "missing" / "out.html", status=1)
    cleave("compile", DECODER, "-o", tmp_path / "out.onnx", "--report", tmp_path / "out.onnx", status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_split_is_drawn_with_its_reasons(tmp_path):
    options = ("--devices", "cpu", "--memory", "600KB", "--report", tmp_path / "out.html")
    report = cleave_json("split", DECODER, "-o", tmp_path / "m.json", *options)
    page = Page(tmp_path / "out.html")
    assert (tmp_path / "out.html").read_text().count("<rect") == len(report["segments"]) > 1
    assert all(reason in page.text for segment in report["segments"] for reason in segment["reasons"])
