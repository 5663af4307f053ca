import random

import pytest

from prescient_fast.corpus import overlap
from prescient_fast.corpus.dataset import CorpusSettings, load_corpus
from prescient_fast.errors import UserError


def lines(seed, count, length=9, words=2000):
    draw = random.Random(seed)
    return [" ".join(f"w{draw.randrange(words)}" for _ in range(length)) for _ in range(count)]


TRAIN, VALID, TEST, FUTURE = lines(0, 600), lines(1, 60), lines(2, 60), lines(3, 200)


@pytest.fixture
def load(tmp_path):
    def load(max_overlap=None, **changes):
        for name, text in (
            {"train": TRAIN, "valid": VALID, "test": TEST, "future": FUTURE} | changes
        ).items():
            (tmp_path / f"{name}.txt").write_text("\n".join(text))
        return load_corpus(
            CorpusSettings(str(tmp_path), str(tmp_path / "future.txt"), max_overlap=max_overlap)
        )

    return load


def edited(text):
    return [line.replace(line.split()[4], "new") if index % 2 else line for index, line in enumerate(text)]


@pytest.mark.parametrize(
    ("changes", "split", "other"),
    [
        ({"valid": TEST}, "(test|valid)", "(valid|test)"),
        ({"test": lines(4, 900) + VALID}, "valid", "test"),
        ({"train": TRAIN[:300] + TEST + TRAIN[300:]}, "test", "train"),
        ({"train": TRAIN + TEST[:12]}, "test", "train"),
        ({"valid": TRAIN[::10]}, "valid", "train"),
        ({"future": edited(TEST)}, "test", "future"),
        ({"future": [" ".join(TEST).upper()]}, "test", "future"),
        ({"future": [f'" {line} . "' for line in TEST]}, "test", "future"),
        ({"future": TRAIN[100:200] + FUTURE}, "future", "train"),
    ],
    ids=[
        "equal",
        "contained",
        "inside",
        "a fifth",
        "sampled lines",
        "edited",
        "rewrapped",
        "punctuated",
        "seen",
    ],
)
@pytest.mark.parametrize("sample", [overlap.SAMPLE, 200])
def test_a_leak_is_refused_by_name(load, monkeypatch, changes, split, other, sample):
    monkeypatch.setattr(overlap, "SAMPLE", sample)
    with pytest.raises(UserError, match=rf"% of the {split} text is also in the {other} text .*{other}\.txt"):
        load(**changes)


def test_a_file_that_repeats_itself_is_refused(tmp_path):
    (tmp_path / "twice.txt").write_text("\n".join(TRAIN * 2))
    with pytest.raises(UserError, match="is also in the train text"):
        load_corpus(CorpusSettings(str(tmp_path / "twice.txt")))


def test_a_few_shared_lines_and_common_short_ones_are_no_leak(load):
    train, test = ([f"{line}\nw1 w2 w3" for line in text] for text in (TRAIN + TEST[:2], TEST))
    assert load(train=train, test=test).caveats == []


def test_a_language_of_two_words_is_no_leak(load):
    texts = {name: lines(name, 400, 12, words=2) for name in ("train", "valid", "test", "future")}
    assert load(**texts).caveats == []


def test_overlap_that_is_let_through_is_a_caveat(load):
    assert load(1, train=TRAIN + TEST[:30]).caveats == ["50% of the test text is also in the train text."]
