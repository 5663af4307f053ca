import re
from dataclasses import asdict
from pathlib import Path

import pytest

from prescient_fast.errors import UserError
from prescient_fast.study.configuration import flatten, load_settings, parse_assignment
from prescient_fast.study.settings import Settings


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text("seed = 3\n[recipe]\nrate = 1\nclip = 2.0")
    settings = load_settings("best", tmp_path / "mine.toml", dict([parse_assignment("recipe.clip = 5")]))
    assert (settings.seed, settings.recipe.rate, settings.recipe.clip) == (3, 1.0, 5.0)
    assert (settings.recipe.epochs, settings.corpus.data) == (60, "wikitext-2")


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b"\xef\xbb\xbf[model]\r\nhidden_sizes = [5, 32]\r\n")
    assert load_settings("demo", tmp_path / "mine.toml").model.hidden_sizes == (5, 32)


def test_the_demos_small_vocabulary_is_not_forced_on_other_text():
    assert load_settings("demo").corpus.max_vocabulary is not None
    assert load_settings("demo", options={"corpus.data": "mine.txt"}).corpus.max_vocabulary is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("recipe.epocs=3", "did you mean recipe.epochs?"),
        ("epochs=3", "did you mean recipe.epochs or tuning.epochs?"),
        ("recipe=3", "there is no setting 'recipe'"),
        ("recipe.rate", "KEY=VALUE"),
        ("recipe.rate=fast", "recipe.rate must be a valid number"),
        ("recipe.rate=nan", "recipe.rate must be a finite number, not nan"),
        ("recipe.batch_size=true", "must be a valid integer"),
        ("recipe.batch_size=0", "must be greater than or equal to 1, not 0"),
        ("dropout.word=1", "less than 1"),
        ("model.hidden_sizes=[]", "must have at least 1 item"),
        ("model.hidden_sizes=8", "must be a valid list"),
        ("recipe.sequence_length=1", "greater than or equal to 2"),
        ("model.hidden_sizes=[8, 9]", "unless model.tied is false"),
        ("probes.distances=[2, 3]", "must include 1"),
        ("probes.windows=[3, 3]", "repeats"),
        ("tuning.window=4", "one of probes.windows"),
        ("corpus.min_count=few", "must be a valid integer"),
        ("corpus.tokenize=words", "'auto', 'prose' or 'spaces'"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_settings("demo", options=dict([parse_assignment(assignment)]))


@pytest.mark.parametrize(
    ("text", "message"), [("[recipy]\nrate = 1", "did you mean recipe.rate"), ("rate 1", "not valid TOML")]
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_settings("demo", tmp_path / "mine.toml")


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    keys = [key.split(".")[-1] for key, _ in flatten(asdict(Settings()))]
    assert [key for key in keys if f"`{key}`" not in manual] == []
