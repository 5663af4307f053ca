import csv
import io
import re
import tomllib
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from prescient_fast.report.exports import to_csv, to_latex, to_markdown
from prescient_fast.report.page import draw_report
from prescient_fast.report.table import Number, Table
from prescient_fast.report.terminal import print_tables
from prescient_fast.study.statistics import merge_runs
from tests.report.made_up import MODELS, made_up_run, probed_run

AWKWARD = '=1+1<script>"[/b]\\input{x}$%\x1b[2Jж|*a*`b`[c](d)&lt;'
CAVEAT = "The base model may have read the test text."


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
    models = MODELS | {AWKWARD: 60}
    runs = [made_up_run(seed, word=AWKWARD, wikitext=True, models=models) for seed in (4, 5)]
    return merge_runs([run | {"caveats": [CAVEAT, AWKWARD]} for run in runs])


def drawn(results):
    files = draw_report(results).items()
    return {name: content if name.endswith(".pdf") else content.decode() for name, content in files}


@pytest.fixture(scope="module")
def files(results):
    return drawn(results)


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
    for text in (
        files["report.html"],
        files["tables/table-3.tex"],
        files["tables/table-3.md"],
        printed(results),
    ):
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


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_tables_print_on_a_terminal_without_unicode(results, encoding):
    text = printed(results, encoding, width=80)
    assert "\\u0436" in text
    assert f"{results['future_words'][0]['test']:.2f}" in text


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
    table = Table("t", "T", ["a", "b"], [["-", Number(-0.5, "cosine")]])
    assert to_csv(table).splitlines()[1] == '"\'-",-0.5'


def test_latex_escapes_text():
    table = Table("t", "T", ["a", "b"], [[r"[\x_%&]", Number(0.5, "share", (0.4, 0.6))]])
    assert r"{[}\textbackslash{}x\_\%\&{]} & $50.0\%$ {\scriptsize $\pm 10.0$}" in to_latex(table)


def test_a_small_difference_does_not_read_as_zero():
    assert str(Number(-0.004, "perplexity", (-0.02, -0.001), signed=True)) == "-0.004 [-0.020, -0.001]"


def test_markdown_keeps_text_as_text():
    table = Table("t", AWKWARD, [AWKWARD, "b"], [[AWKWARD, Number(0.5, "cosine", best=True)]], AWKWARD)
    page = Page(MarkdownIt("js-default", {"html": True}).render(to_markdown(table)))
    assert page.tags == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.texts["td"][0] == page.texts["th"][0] == AWKWARD.replace("\x1b", "\\x1b")


def test_every_table_has_a_label_and_every_plot_a_pdf(files):
    labels = {name: re.findall(r"\\label{tab:(.*)}", files[name]) for name in files if name.endswith(".tex")}
    assert len(labels) > 10
    assert all(found == [name[len("tables/") : -len(".tex")]] for name, found in labels.items())
    pdfs = [files[name.replace(".svg", ".pdf")] for name in files if name.endswith(".svg")]
    assert len(pdfs) == 5
    assert all(pdf.startswith(b"%PDF") for pdf in pdfs)


def test_a_caveat_reaches_the_page_the_terminal_and_every_table(results, files):
    assert CAVEAT in printed(results)
    assert [name for name in files if not name.startswith("plots/") and CAVEAT not in files[name]] == []


def test_text_is_not_called_held_back_from_a_given_base(no_plots):
    run = made_up_run(word="3 of 30 articles, held back")
    del run["caveats"]  # as the first results were written
    run["settings"]["base"] = "theirs"
    text = drawn(merge_runs([run]))["tables/table-3.tex"]
    assert "held back" not in text
    assert "may have trained on this future text" in text


def test_a_users_variant_is_compared_with_its_control(no_plots):
    run = made_up_run(models=MODELS | {"mine": 60, "plain": 69.5})
    run["language_models"][-2] |= {"controls": ["B"], "description": "B, reading h1"}
    files = drawn(merge_runs([run]))
    findings = {tuple(row[:2]): row[-1] for row in csv.reader(io.StringIO(files["tables/differences.csv"]))}
    assert findings["mine", "B"] == "gain"
    assert findings["plain", "fine-tuned"] == "too small to matter"
    assert findings["myopic", "base"] == "undecided"  # it was trained once
    assert "mine: B, reading h1." in files["report.html"]


def test_another_kind_of_model_has_a_report_without_table_3():
    results = merge_runs([probed_run()])
    files = drawn(results)
    page = Page(files["report.html"])
    assert page.texts["h1"][0] == "Does a transformer plan ahead?"
    assert {link[1:] for link in page.links if link.startswith("#")} <= page.ids
    assert "block 1 beats final norm at word +1" in files["tables/conclusion-3.csv"]
    assert "block 1" in files["plots/layers-words.svg"]
    assert "Table 3" not in files["report.html"] + printed(results) + " ".join(files)


@pytest.mark.parametrize("value", [1e304, float("inf"), float("nan")])
def test_a_model_that_diverged_is_no_finding(value, no_plots):
    runs = [made_up_run(seed) for seed in range(3)]
    for row in runs[1]["language_models"] + runs[1]["future_words"]:
        if row.get("model") == "B" or row.get("source") == "unigram":
            row.update(valid=value, test=value)
    runs[0]["examples"][0]["next_word"]["B"] = [{"word": "the", "probability": float("nan")}]
    results = merge_runs(runs)
    text = "".join(drawn(results).values()) + printed(results)
    assert re.findall(r"(?i)\b(?:nan|inf|\d{20,})\b", text) == []
    assert re.search(r"B +B-random +diverged +diverged +undecided", printed(results))
    assert "supported" not in printed(results)


def test_the_seconds_of_each_stage_are_shown(files):
    assert '"in all",43.75,43.75' in files["tables/seconds.csv"]
    assert "Seconds that each stage took" in files["report.html"]
