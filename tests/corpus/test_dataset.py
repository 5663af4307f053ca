import gzip
import hashlib
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from prescient_fast.corpus import articles as articles_module
from prescient_fast.corpus import dataset, source, text, token_file
from prescient_fast.corpus.dataset import SPLITS, CorpusSettings, load_corpus
from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.errors import UserError
from tests.corpus.made_up import articles, tokens_of

TEXTS = {"train": articles("T", 40), "valid": articles("V", 20), "test": articles("E", 3)}
PROSE = "".join(f"The cat, number {index % 50}, didn't sit. Only{index} did!\n" for index in range(200))


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    return str(path)


@pytest.fixture
def folder(tmp_path):
    for name, content in TEXTS.items():
        write(tmp_path / "data" / f"{name}.txt", content)
    return tmp_path / "data"


def load(data, vocabulary=None, **settings):
    return load_corpus(CorpusSettings(str(data), **settings), vocabulary)


def words_of(corpus, split):
    return corpus.vocabulary.decode(getattr(corpus, split))


def test_a_folder_gives_its_own_tokens(folder, tmp_path):
    corpus = load(folder, future_data=write(tmp_path / "future.txt", articles("F", 2)))
    known = set(tokens_of(TEXTS["train"]))
    assert words_of(corpus, "train") == tokens_of(TEXTS["train"])
    assert words_of(corpus, "valid") == [
        word if word in known else "<unk>" for word in tokens_of(TEXTS["valid"])
    ]
    assert dict(zip(corpus.vocabulary.words, corpus.counts, strict=True)) == Counter(
        tokens_of(TEXTS["train"])
    )
    assert corpus.vocabulary.counts == corpus.counts.tolist()
    assert corpus.hashes["test"] == hashlib.sha256(TEXTS["test"].encode()).hexdigest()
    assert isinstance(corpus.train, np.memmap) and corpus.train.dtype == np.int32
    assert (corpus.future_text, corpus.is_wikitext_2) == ("future.txt", False)


@pytest.mark.parametrize(
    "names",
    [
        ("wiki.train.tokens", "wiki.valid.tokens", "wiki.test.tokens"),
        ("ptb.train.txt.gz", "ptb.valid.txt", "ptb.test.txt"),
        ("train", "dev", "test"),
        ("Train.TXT", "validation-00.txt", "my_test.txt"),
    ],
)
def test_names_and_ways_of_saving_change_nothing(folder, tmp_path, names):
    for name, content in zip(names, TEXTS.values(), strict=True):
        write(tmp_path / "other" / name, "\ufeff" + content[:-1].replace("\n", "\r\n"))
    write(tmp_path / "other/train.py", "pass")
    clean, other = load(folder), load(tmp_path / "other")
    assert (other.hashes, other.vocabulary) == (clean.hashes, clean.vocabulary)
    assert all(np.array_equal(getattr(clean, split), getattr(other, split)) for split in SPLITS)


def test_the_size_of_the_pieces_read_changes_nothing(folder, tmp_path, monkeypatch):
    whole = load(folder)
    monkeypatch.setenv("PRESCIENT_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr(text, "BLOCK", 7)
    monkeypatch.setattr(token_file.TokenFile.strides, "__defaults__", (53,))
    monkeypatch.setattr(articles_module, "STRIDE", 53)
    monkeypatch.setattr(token_file, "REMEMBERED_CHUNKS", 3)
    pieces = load(folder)
    for split in SPLITS:
        assert words_of(pieces, split) == words_of(whole, split)
    assert np.array_equal(pieces.articles["valid"], whole.articles["valid"])


def test_a_written_eos_is_not_doubled(folder, monkeypatch):
    expected = words_of(load(folder), "train")
    monkeypatch.setattr(text, "BLOCK", 7)
    write(folder / "train.txt", TEXTS["train"].replace("\n", "<eos> \n"))
    assert words_of(load(folder), "train") == expected


@pytest.mark.parametrize(("share", "count"), [(None, 4), (0.25, 10)])
def test_whole_articles_are_held_back(folder, share, count):
    corpus = load(folder, future_share=share)
    train, future = words_of(corpus, "train"), words_of(corpus, "future")
    assert [future[start] for start in corpus.articles["future"][:-1]] == ["="] * count
    assert sum(word[1:].isdigit() and word not in train for word in future) == count  # their titles
    assert Counter(train + future) == Counter(tokens_of(TEXTS["train"]))
    assert corpus.counts.sum() == len(train)
    assert f"{count} of the training text's 40" in corpus.notes[0]


@pytest.mark.parametrize(
    "content", [PROSE, PROSE.replace("\n", " "), articles("T", 100)], ids=["prose", "line", "wiki"]
)
def test_one_file_is_split_without_loss(tmp_path, content):
    corpus = load(write(tmp_path / "all.txt", content))
    typed = [
        token.text for line in content.splitlines() for token in corpus.vocabulary.tokenize(line + " <eos>")
    ]
    ids, scored = corpus.vocabulary.encode(typed), [*corpus.valid, *corpus.test]
    assert scored == ids[-len(scored) :]
    assert sorted([*corpus.train, *corpus.future]) == sorted(ids[: -len(scored)])
    assert len(scored) / len(ids) == pytest.approx(0.1, abs=0.02)
    for split in SPLITS:
        offsets = corpus.articles[split]
        assert (offsets[0], offsets[-1]) == (0, len(getattr(corpus, split)))
        assert all(start < stop for start, stop in pairwise(offsets))


def test_vocabulary_limits(tmp_path):
    path = write(tmp_path / "all.txt", PROSE)
    assert "Only3" not in load(path).vocabulary
    assert "Only3" in load(path, min_count=1).vocabulary
    assert "Only199" not in load(path, min_count=1).vocabulary  # it is test text
    assert load(path, max_vocabulary=3).vocabulary.words == ["<eos>", "<unk>", ","]
    assert "the" in load(path, lowercase=True).vocabulary
    assert "cat," in load(path, tokenize="spaces").vocabulary
    assert load(path, tokenize="spaces").vocabulary.tokenizer.mode == "spaces"


def test_a_models_vocabulary_is_used_as_it_is(tmp_path):
    vocabulary = Vocabulary(["The", "cat", ",", "didn", "'t", "'s", "<unk>", "<eos>"])
    corpus = load(write(tmp_path / "all.txt", PROSE), vocabulary)
    assert corpus.vocabulary == vocabulary and corpus.vocabulary.counts is None
    assert "held back" not in corpus.future_text
    assert " ".join(words_of(corpus, "train")[:8]) == "The cat , <unk> <unk> , didn 't"


def test_the_cache_is_reused_until_the_text_changes(folder, monkeypatch):
    first = load(folder)
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "build", None)
        assert load(folder).notes == first.notes
    write(folder / "test.txt", TEXTS["test"].replace("cat", "sat"))
    assert "cat" not in words_of(load(folder), "test")


@pytest.mark.parametrize("name", ["train.npy", "counts.npy", "vocab.txt", "corpus.json", "checksums.txt"])
@pytest.mark.parametrize("spoil", [lambda old: old[:-20], lambda old: old[:-4] + b"\1" + old[-3:]])
def test_a_damaged_cache_is_rebuilt(folder, cache, name, spoil):
    expected = words_of(load(folder), "train")
    (file,) = cache.glob(f"*/{name}")
    whole = file.read_bytes()
    file.write_bytes(spoil(whole))
    assert words_of(load(folder), "train") == expected and file.read_bytes() == whole


def test_the_demo_shares_no_passage_between_splits():
    corpus = load("demo")
    train, valid = (
        {tuple(ids[i : i + 20]) for i in range(len(ids) - 20)}
        for ids in (corpus.train.tolist(), corpus.valid.tolist())
    )
    assert len(corpus.train) > 30_000
    assert len(train & valid) < 0.02 * len(valid)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("valid.txt", "\n \n", r"valid\.txt is empty"),
        ("valid.txt", "too few words\n", r"valid\.txt is too short"),
        ("valid.txt", TEXTS["train"], "100% of the valid text is also in the train text"),
        ("dev.txt", "words", "several valid files"),
        ("test.txt", None, "has no test file"),
    ],
    ids=["empty", "short", "leak", "ambiguous", "missing"],
)
def test_a_bad_folder_is_named_and_leaves_nothing(folder, cache, name, content, cause):
    write(folder / name, content) if content else (folder / name).unlink()
    with pytest.raises(UserError, match=cause):
        load(folder)
    assert not list(cache.glob("*/"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"future_data": "absent.txt"}, "cannot read absent.txt"),
        ({"future_data": "rows.jsonl.gz"}, "not plain text"),
        ({"future_data": "data/test.txt"}, "100% of the test text is also in the future text"),
        ({"future_data": "a.txt", "future_share": 0.1}, "not both"),
        ({"future_share": 1.0}, "between 0 and 1"),
        ({"min_count": 10**6}, "lower --min-count"),
        ({"max_vocabulary": 10**7}, "--max-vocabulary must be"),
    ],
)
def test_bad_settings_are_named(folder, monkeypatch, settings, cause):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(UserError, match=cause):
        load(folder, **settings)


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_SIZE", 5000)
    with pytest.raises(UserError, match="past the limit"):
        load(write(tmp_path / "large.txt", PROSE))
    packed = write(tmp_path / "large.txt.gz", PROSE)
    for limit, cause in [("MAX_SIZE", "GiB of text"), ("MAX_DISTINCT", "different words")]:
        with monkeypatch.context() as patch, pytest.raises(UserError, match=cause):
            patch.setattr(token_file, limit, 100)
            load(packed)
    with pytest.raises(UserError, match="without a space"):
        load(write(tmp_path / "run.txt.gz", "x" * 1_100_000))
