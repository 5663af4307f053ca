"""Looking things up in the runs of one experiment."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from prescient_fast.study.results import CONTROLS, Run, Split
from prescient_fast.study.statistics import Estimate, mean, paired_difference

EMBEDDINGS = ("weighted-embedding", "embedding")
Section = Literal["future_words", "sampled_words", "future_bags", "language_models"]


class Scores:
    """One table's rows in every seed, by source or model, and by distance or window."""

    def __init__(self, runs: Sequence[Run], section: Section, centred: bool = False) -> None:
        self.perplexity = section != "future_bags"
        self.unit = "perplexity" if self.perplexity else "cosine"
        self.rows: dict[tuple[str, int], list[Any]] = {}
        for run in runs:
            rows: list[Any] = run[section]
            for row in rows:
                key = row.get("source") or row["model"], row.get("n") or row.get("window", 0)
                self.rows.setdefault(key, []).append(row["centred"] if centred else row)
        self.names = list(dict.fromkeys(name for name, _ in self.rows))
        self.distances = sorted({distance for _, distance in self.rows})

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def layers(self, suffix: str = "", letter: str = "h") -> list[str]:
        """The sources h1, h2, ..., or their controls such as h1-untrained, from first to last."""
        found = [name for name in self.names if re.fullmatch(rf"{letter}\d+{suffix}", name)]
        return sorted(found, key=lambda name: (len(name), name))

    def mean(self, name: str, distance: int, split: Split) -> Estimate:
        return mean([row[split] for row in self.rows[name, distance]])

    def best(self, names: Iterable[str], distance: int) -> str | None:
        """The best of those `names` that were run, chosen on validation."""
        choose = min if self.perplexity else max
        present = [name for name in names if (name, distance) in self.rows]
        return choose(present, key=lambda name: self.mean(name, distance, "valid").value, default=None)

    def difference(self, name: str, control: str, distance: int, split: Split) -> Estimate:
        rows, controls = self.rows[name, distance], self.rows[control, distance]
        return paired_difference(rows, controls, split, perplexity=self.perplexity)


class Findings:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.corpus = runs, runs[0]["corpus"]
        self.words = Scores(runs, "future_words")
        self.sampled = Scores(runs, "sampled_words")
        self.bags = Scores(runs, "future_bags")
        self.centred = Scores(runs, "future_bags", centred=True)
        self.models = Scores(runs, "language_models")
        self.classes: dict[tuple[str, int, str], list[Any]] = {}  # by source, distance and group
        self.generated: dict[tuple[str, str], list[dict[str, float]]] = {}  # by decoding and model
        for run in runs:
            for text in run["generation"]:
                self.generated.setdefault((text["decoding"], text["model"]), []).append(text["measures"])
            for row in run["word_classes"]:
                if row["count"]:
                    self.classes.setdefault((row["source"], row["n"], row["group"]), []).append(row)

    def model_pairs(self) -> list[tuple[str, str]]:
        """Each model of Table 3 with each of its controls."""
        pairs = [(model, control) for model, controls in CONTROLS.items() for control in controls]
        return [
            (model, control) for model, control in pairs if model in self.models and control in self.models
        ]

    def changed(self, model: str, split: Split) -> list[float]:
        return [row["changed"][split] for row in self.models.rows[model, 0]]

    def count(self, source: str, n: int, group: str) -> int:
        return self.classes[source, n, group][0]["count"] if (source, n, group) in self.classes else 0

    def accuracy(self, source: str, n: int, group: str, kind: str = "same_class") -> list[float]:
        return [row[kind] / row["count"] for row in self.classes.get((source, n, group), [])]
