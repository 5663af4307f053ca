import huggingface_hub
import pyarrow.parquet
import pytest

from prescient_fast.corpus import wikitext
from prescient_fast.corpus.dataset import CorpusSettings, load_corpus
from prescient_fast.errors import UserError
from tests.corpus.made_up import article, articles, tokens_of

SMALL = {
    "train": articles("T", 30) + article("The <unk>"),
    "valid": articles("V", 3),
    "test": articles("E", 3),
}
NEW = [article("The cat"), article("The Mats"), article("The end")]
LARGE = articles("T", 30) + NEW[0] + article("The Rarity") + article("T7", seed=1) + NEW[1] + NEW[2]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub that serves a small WikiText, and the list of the files asked of it."""
    texts = {wikitext.SMALL_FILES[split]: text for split, text in SMALL.items()} | {
        wikitext.LARGE_FILE: LARGE
    }
    asked = []

    def download(repo_id, filename, *, repo_type, revision):
        asked.append(filename)
        rows = [line if line.strip() else "" for line in texts[filename].splitlines(keepends=True)]
        path = tmp_path / filename.replace("/", "-")
        pyarrow.parquet.write_table(pyarrow.table({"text": rows}), path)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(wikitext, "TOKENS", {split: len(tokens_of(text)) for split, text in SMALL.items()})
    monkeypatch.setattr(wikitext, "WORDS", len(set(tokens_of(SMALL["train"]))))
    monkeypatch.setattr(wikitext, "SUBSET_TOKENS", len(tokens_of(NEW[0])) + 1)
    return asked


def test_the_future_text_skips_wikitext_2s_articles(hub):
    corpus = load_corpus(CorpusSettings("wikitext-2"))
    assert corpus.is_wikitext_2
    assert corpus.vocabulary.decode(corpus.train) == tokens_of(SMALL["train"])
    assert corpus.vocabulary.decode(corpus.future) == tokens_of(NEW[0] + NEW[1])


def test_a_second_run_needs_no_network(hub):
    load_corpus(CorpusSettings("wikitext-2"))
    hub.clear()
    load_corpus(CorpusSettings("wikitext-2"))
    assert not hub


def test_a_local_copy_is_the_same_corpus(hub, tmp_path):
    for split, text in SMALL.items():
        (tmp_path / f"wiki.{split}.tokens").write_text(text)
    local = load_corpus(CorpusSettings(str(tmp_path), future_share=0.25))
    fetched = load_corpus(CorpusSettings("wikitext-2", future_share=0.25))
    assert (local.name, local.is_wikitext_2, local.hashes) == ("WikiText-2", True, fetched.hashes)
    assert wikitext.LARGE_FILE not in hub
    assert not load_corpus(CorpusSettings(str(tmp_path), max_vocabulary=10)).is_wikitext_2


def test_a_wrong_token_count_is_refused(hub):
    wikitext.TOKENS["valid"] += 1
    with pytest.raises(UserError, match=r"valid split has \d+ tokens, not"):
        load_corpus(CorpusSettings("wikitext-2"))


def test_a_failed_download_is_one_line(monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("no route\nand a second line")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(UserError, match=r"\Acannot download Salesforce/wikitext \(no route\).*--data.*\Z"):
        load_corpus(CorpusSettings("wikitext-2"))


def test_offline_mode_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)  # read when it was imported
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"HF_HUB_OFFLINE is set.*unset HF_HUB_OFFLINE, or give --data"):
        load_corpus(CorpusSettings("wikitext-2"))


def test_a_damaged_download_is_named(tmp_path, monkeypatch):
    (tmp_path / "train.parquet").write_text("not parquet")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: str(tmp_path / "train.parquet"))
    with pytest.raises(UserError, match=r"train\.parquet is damaged"):
        load_corpus(CorpusSettings("wikitext-2"))
