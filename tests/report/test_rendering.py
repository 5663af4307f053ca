import csv
import io
import re
import tomllib
from html.parser import HTMLParser

import pytest
from rich.console import Console

from prescient_fast.report.cells import Column, Number, Table
from prescient_fast.report.exports import to_csv, to_latex
from prescient_fast.report.terminal import print_tables
from prescient_fast.report.writing import draw_report
from prescient_fast.study.statistics import merge_runs
from tests.report.made_up import made_up_run

AWKWARD = '=1+1<script>"[/b]\\input{x}$%\x1b[2Jж'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.texts = set(), [], set(), {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.ids |= {value for name, value in attributes if name == "id"}

    def handle_data(self, text):
        self.texts.setdefault(self.lasttag, []).append(text)


@pytest.fixture(scope="module")
def results():
    return merge_runs([made_up_run(seed, word=AWKWARD, wikitext=True) for seed in (4, 5)])


@pytest.fixture(scope="module")
def files(results):
    return draw_report(results)


def printed(results, encoding="utf-8", width=200):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_tables(results, Console(file=file, width=width))
    file.seek(0)
    return file.read()


def test_the_page_needs_no_other_file(files):
    page = Page(files["report.html"])
    assert any(link.startswith("data:image/svg+xml") for link in page.links)
    assert {link[1:] for link in page.links if not link.startswith("data:")} <= page.ids


def test_corpus_text_stays_text_on_the_page(files):
    page = Page(files["report.html"])
    assert "script" not in page.tags
    assert AWKWARD.replace("\x1b", "\\x1b") in page.texts["bdi"]


def test_the_page_has_the_settings_that_repeat_the_run(files):
    settings = tomllib.loads("".join(Page(files["report.html"]).texts["pre"]))
    assert settings == {"seed": 4, "seeds": 2, "corpus": {"data": AWKWARD}, "model": {"hidden_sizes": [8, 4]}}


def test_every_format_has_the_same_figure(results, files):
    row = results["language_models"][0]
    for text in (files["report.html"], files["tables/table-3.tex"], printed(results)):
        assert f"{row['test']:.2f}" in text
    exported = next(csv.DictReader(io.StringIO(files["tables/table-3.csv"][1:])))
    assert float(exported["Perplexity test"]) == row["test"]
    assert float(exported["Perplexity test high"]) == row["interval"]["test"][1]


def test_the_posters_figures_stand_beside_wikitext_2_only(results):
    other = printed(merge_runs([made_up_run()]))
    for figure in ("243.67", "0.516", "71.73"):
        assert figure in printed(results)
        assert figure not in other


def test_corpus_text_stays_text_in_a_terminal(results):
    assert "[/b]" in printed(results)
    assert "\x1b" not in printed(results)
    assert "\\u0436" in printed(results, "ascii")


def test_a_narrow_terminal_cuts_no_figure(results):
    figures = re.findall(r"\d+\.\d+", printed(results))
    assert sorted(re.findall(r"\d+\.\d+", printed(results, width=60))) == sorted(figures)


def test_generated_text_is_compared_with_the_controls(files):
    assert '"A less fine-tuned","greedy",0.25,0.25,0.25' in files["tables/generation-differences.csv"]


def test_no_csv_holds_a_formula(files):
    for name in (name for name in files if name.endswith(".csv")):
        for row in csv.reader(io.StringIO(files[name][1:]), quoting=csv.QUOTE_NONNUMERIC):
            assert not any(isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) for cell in row)


def test_a_negative_number_stays_a_number():
    table = Table("t", "T", [Column("a"), Column("b")], [["-", Number(-0.5, "cosine")]])
    assert to_csv(table).splitlines()[1] == '"\'-",-0.5'


def test_latex_escapes_text():
    table = Table("t", "T", [Column("a"), Column("b")], [[r"[\x_%&]", Number(0.5, "share", (0.4, 0.6))]])
    assert r"{[}\textbackslash{}x\_\%\&{]} & $50.0\%$ {\scriptsize $\pm 10.0$} \\" in to_latex(table)


def test_a_small_difference_does_not_read_as_zero():
    assert str(Number(-0.004, "perplexity", (-0.02, -0.001), signed=True)) == "-0.004 [-0.020, -0.001]"
