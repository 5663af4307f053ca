import re
from dataclasses import replace
from pathlib import Path

import pytest

from prescient_fast.errors import UserError
from prescient_fast.model.storage import load
from prescient_fast.study.run import run_study
from prescient_fast.study.variants import Variant, table_3
from tests.study.made_up import findings, prepared


def variants_of_the_manual():
    page = (Path(__file__).parents[2] / "docs/study.md").read_text("utf-8")
    names = {"__name__": "manual"}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    return names["variants"]


def test_the_manuals_variants_become_rows_and_an_edited_one_is_not_resumed(data, tmp_path, no_report):
    settings, variants = prepared(data, {"controls": False})[1], variants_of_the_manual()
    run_study(settings, tmp_path, variants)
    rows = {row["model"]: row for row in findings(tmp_path)["language_models"]}
    assert list(rows)[-2:] == ["A-plus-2", "steady"]
    assert (rows["A-plus-2"]["controls"], rows["steady"]["controls"]) == (["fine-tuned", "A"], ["fine-tuned"])
    assert len({rows[name]["test"] for name in ("fine-tuned", "A", "A-plus-2", "steady")}) == 4
    assert [(f.layer, f.distance) for f in load(tmp_path / "models/A-plus-2").config.futures] == [(1, 2)]

    edited = replace(variants[1], loss=lambda reading, _: reading.features.mean())
    with pytest.raises(UserError, match="another run: its variant steady is"):
        run_study(settings, tmp_path, [variants[0], edited])


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        (Variant("a"), "a name of its own"),
        (Variant("../mine"), "a name of its own"),
        (Variant("mine", controls=("finetuned",)), "no earlier row: finetuned"),
        (Variant("mine", lstm="frozen"), "needs a feed"),
        (Variant("mine", lstm="fixed"), "lstm must be"),
        (Variant("mine", feed="future", future=None), "needs a future module"),
        (Variant("mine", layer=3), "layer 3"),
        (Variant("mine", distance=5), "probes.distances must include 5"),
    ],
)
def test_a_variant_that_cannot_run_is_refused(data, variant, message):
    with pytest.raises(UserError, match=message):
        table_3(prepared(data)[1], [variant])
