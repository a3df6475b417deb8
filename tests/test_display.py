"""How results look in a Python session and in a notebook."""

from html.parser import HTMLParser

import numpy as np
import pytest

import ringlet

NAME = "<script>[red]&amp;{code}\x1b[2J"
SHOWN = r"<script>[red]&amp;{code}\x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    net, samples = ringlet.Builder(), np.linspace(-1, 1, 32).reshape(8, 4)
    hidden = net.add("TANH", net.input([1, 4], name=NAME), name=f"{NAME}1")
    model = net.model(net.add("SOFTMAX", hidden, name=f"{NAME}2"))
    quantized = ringlet.quantize_with_report(model, samples, fast=True)
    engine = ringlet.compile(quantized.model)
    return {
        "model": model,
        "engine": engine,
        "diagnostic": ringlet.verify(model, dtype="int8")[0],
        "summary": ringlet.summarize(model),
        "quantized": quantized,
        "report": quantized.report,
        "comparison": ringlet.compare(model, quantized.model, samples),
        "timing": ringlet.benchmark(engine, runs=1),
        "export": ringlet.export(quantized.model, tmp_path_factory.mktemp("firmware")),
        "optimized": ringlet.optimize_with_report(model),
    }


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("model", "float32[1"),
        ("engine", "int8[1"),
        ("diagnostic", "error["),
        ("summary", "SOFTMAX"),
        ("quantized", "int8 per channel"),
        ("report", "int8 per channel"),
        ("comparison", "accumulated"),
        ("timing", "for each inference"),
        ("export", "RAM"),
    ],
)
def test_results_show_themselves_and_names_stay_text(results, kind, words):
    page = Page(results[kind]._repr_html_())
    assert page.tags == {"pre", "span"}
    for text in (page.text, str(results[kind])):
        assert words in text
        assert SHOWN in text
    assert repr(results[kind]).replace("\n", "").isprintable()


def test_an_optimization_shows_its_report(results):
    assert "2 operators -> 2" in str(results["optimized"].report)
    assert "2 operators -> 2" in Page(results["optimized"]._repr_html_()).text


def test_an_empty_model_has_a_repr():
    assert repr(ringlet.Model([])) == "<Model of 0 operators in 0 subgraphs>"


def test_a_summary_takes_bytes(results):
    content = ringlet.storage.to_bytes(results["model"], "tflite")
    assert ringlet.summarize(content).operators == {"TANH": 1, "SOFTMAX": 1}
