"""Looking things up in the runs of one experiment."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from typing import Any

from prescient_fast.study import intervals
from prescient_fast.study.intervals import Estimate
from prescient_fast.study.results import CONTROLS, Run, Split
from prescient_fast.study.statistics import caveats

EMBEDDINGS = ("weighted-embedding", "embedding")
FIXED = ("base", "unigram", "constant", "sampled")  # given the base model, no luck of training moves these
OTHER_BASES = ("-myopic", "-matched")  # a probe trained again does not train its model again


class Section:
    """One section's rows by name and `fields`. Each has a list for each seed: the saved row, then repeats."""

    def __init__(self, runs: Sequence[Mapping[str, Any]], section: str, *fields: str, part: str = "") -> None:
        rows: dict[tuple[Any, ...], list[list[Any]]] = {}
        for at, run in enumerate(runs):
            for training in (run, *run.get("repeats", ())):
                for row in training.get(section, ()):
                    key = row["model" if "model" in row else "source"], *(row.get(name, 0) for name in fields)
                    rows.setdefault(key, [[] for _ in runs])[at].append(row[part] if part else row)
        self.rows = {key: seeds for key, seeds in rows.items() if all(seeds)}
        self.names = list(dict.fromkeys(key[0] for key in self.rows))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def saved(self, *key: Any) -> list[Any]:
        """Each seed's own row, which is that of the model that it saved."""
        return [rows[0] for rows in self.rows[key]]

    def trainings(self, *keys: tuple[Any, ...]) -> list[list[list[Any]]]:
        """Each key's rows, in groups that were trained independently: seeds, or else one seed's repeats."""
        sides = [self.rows[key] for key in keys]
        if len(sides[0]) > 1 or any(key[0].endswith(OTHER_BASES) for key in keys):
            return sides
        count = min((len(self.rows[key][0]) for key in keys if key[0] not in FIXED), default=1)
        return [[[rows[at % len(rows)]] for at in range(count)] for (rows,) in sides]


class Scores(Section):
    """Perplexities or cosines, by source or model and by distance or window. Table 3's distance is 0."""

    def __init__(self, runs: Sequence[Run], section: str, part: str = "") -> None:
        self.perplexity = section != "future_bags"
        self.unit = "perplexity" if self.perplexity else "cosine"
        super().__init__(runs, section, "n" if self.perplexity else "window", part=part)
        self.distances = sorted({distance for _, distance in self.rows})

    def mean(self, name: str, distance: int, split: Split) -> Estimate:
        return intervals.mean([intervals.score(row, split) for row in self.saved(name, distance)])

    def best(self, names: Iterable[str], distance: int) -> str | None:
        """The best on validation of those `names` that were run. One that diverged comes last."""
        found = {n: self.mean(n, distance, "valid").value for n in names if (n, distance) in self.rows}
        sign = 1 if self.perplexity else -1
        return min(found, key=lambda name: (isnan(found[name]), sign * found[name]), default=None)

    def compare(self, name: str, control: str, distance: int, split: Split) -> tuple[Estimate, float]:
        """`name` less `control`, and the control's score, over all their trainings."""
        ours, theirs = self.trainings((name, distance), (control, distance))
        level = intervals.mean([intervals.mean_score(rows, split) for rows in theirs]).value
        return intervals.paired_difference(ours, theirs, split, perplexity=self.perplexity), level


class Findings:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.corpus, self.caveats = runs, runs[0]["corpus"], caveats(runs)
        self.words = Scores(runs, "future_words")
        self.sampled = Scores(runs, "sampled_words")
        self.bags = Scores(runs, "future_bags")
        self.centred = Scores(runs, "future_bags", "centred")
        self.models = Scores(runs, "language_models")
        self.classes = Section(runs, "word_classes", "n", "group")
        self.nearest = min(self.words.distances, default=1)
        self.given_base = bool(runs[0]["settings"].get("base"))

    def layers(self, suffix: str = "") -> list[str]:
        """The model's layers from first to last, or their controls such as h1-untrained."""
        numbered = {name for name in self.words.names + self.bags.names if re.fullmatch(r"h\d+", name)}
        model = self.runs[0].get("model")
        names = model["layers"] if model else sorted(numbered, key=lambda name: int(name[1:]))
        return [name + suffix for name in names]

    def model_pairs(self) -> list[tuple[str, str]]:
        """Each model of Table 3 with each of its controls. A variant that names none has fine-tuning."""
        known = {"matched", *CONTROLS, *(name for controls in CONTROLS.values() for name in controls)}
        pairs = []
        for model in self.models.names:
            usual = CONTROLS.get(model, () if model in known else ["fine-tuned"])
            controls = self.models.saved(model, 0)[0].get("controls", usual)
            pairs += [(model, control) for control in controls if control in self.models]
        return pairs

    @property
    def future_text(self) -> str:
        """What it is. No one knows whether a text was held back from a model that was trained elsewhere."""
        text = self.corpus["future_text"]
        text = text.removesuffix(", held back") if self.given_base else text
        return f"{text} ({self.corpus['tokens']['future']:,} tokens)"

    @property
    def scope(self) -> str:
        """How far the verdicts reach."""
        if len(self.runs) > 1 and self.models.names and not self.given_base:
            return (
                f"Intervals add the luck of the scored text to that of training, over {len(self.runs)} seeds."
            )
        if len(self.runs) == 1 and not self.runs[0].get("repeats"):
            return "Everything was trained once, which is too little for a verdict: run --seeds 3."
        more = " With --seeds 3 they also cover other base models." * (
            bool(self.models.names) > self.given_base
        )
        return (
            "The verdicts are about this one model: intervals add the luck of the scored text to that of "
            f"what was trained on top of the model.{more}"
        )
