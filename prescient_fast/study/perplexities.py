"""Table 3's perplexities, and how often each model changes the base's first choice."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

import torch
from torch import Tensor

from prescient_fast.corpus.dataset import Corpus
from prescient_fast.model.stream import Carried, read_stream
from prescient_fast.ops.scoring import Scores, score_rows
from prescient_fast.study.fitting import Trained
from prescient_fast.study.objective import NextWord, Row
from prescient_fast.study.results import SPLITS, BySplit, LanguageModelRow, Split
from prescient_fast.study.settings import Recipe
from prescient_fast.study.tally import Tally
from prescient_fast.training.precision import scoring_precision
from prescient_fast.training.progress import progress


class _Score:
    """What one model has scored so far."""

    def __init__(self, trained: Trained, corpus: Corpus) -> None:
        self.trained, self.corpus, self.tally = trained, corpus, Tally(1, corpus.articles)
        self.changed = dict.fromkeys(SPLITS, 0)

    def add(self, split: Split, positions: Tensor, losses: Tensor, changed: Tensor) -> None:
        self.tally.add(split, positions, losses[None], torch.ones_like(changed[None], device=losses.device))
        self.changed[split] += int(changed.sum())

    def table_row(self, names: Collection[str]) -> LanguageModelRow:
        variant = self.trained.row.variant
        valid, test = (self.changed[split] / len(getattr(self.corpus, split)) for split in SPLITS)
        row: LanguageModelRow = {
            "model": variant.name,
            **self.tally.perplexities(0),
            "changed": BySplit(valid=valid, test=test),
            "trials": list(self.trained.trials),
            "controls": [name for name in variant.controls if name in names],
        }
        if variant.description:
            row["description"] = variant.description
        return row


def score_models(
    repeats: Sequence[Mapping[str, Trained]], corpus: Corpus
) -> tuple[list[list[LanguageModelRow]], Tensor]:
    """Each repeat's rows, and how much more log-probability B gives each validation token than B-random."""
    tables = [{name: _Score(trained, corpus) for name, trained in repeat.items()} for repeat in repeats]
    base, *others = (score for table in tables for score in table.values())
    # The base and all that share its LSTM take one reading of each split.
    shared = [base, *(score for score in others if score.trained.row.variant.lstm == "frozen")]
    readings = [shared, *([score] for score in others if score not in shared)]
    gains, signs = torch.zeros(len(corpus.valid)), {tables[0]["B-random"]: 1, tables[0]["B"]: -1}
    base_choices = {split: torch.empty(len(getattr(corpus, split)), dtype=torch.int64) for split in SPLITS}

    with progress("scoring models", len(SPLITS) * len(readings)) as advance:
        for split, reading in product(SPLITS, readings):
            for positions, found in read_scores([score.trained.row for score in reading], corpus, split):
                for score, (_, losses, choices, _) in zip(reading, found, strict=True):
                    if score is base:
                        base_choices[split][positions] = choices.cpu()
                    score.add(split, positions, losses, choices.cpu() != base_choices[split][positions])
                    if split == "valid" and score in signs:
                        gains[positions] += signs[score] * losses.cpu()
            advance(1)
    return [[score.table_row(tables[0]) for score in table.values()] for table in tables], gains


@torch.no_grad()
def read_scores(rows: Sequence[Row], corpus: Corpus, split: Split) -> Iterator[tuple[Tensor, list[Scores]]]:
    """Positions of the split, and the losses and first choices there of rows that share an LSTM."""
    objective, model = NextWord(rows, Recipe()).eval(), rows[0].model
    text, eos, device = getattr(corpus, split), corpus.vocabulary.eos, model.embedding.device

    def read(tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        with scoring_precision(device):
            readings, state = objective.read(tokens, state)
        return {str(at): reading.features for at, reading in enumerate(readings)}, state

    for positions, found, words in read_stream(read, objective.zero_state, text, eos, device):
        with scoring_precision(device):
            head = model.output_weight, model.output_bias, words[:, 0]
            scores = [score_rows(features, *head, choice=True) for features in found.values()]
        yield positions, scores
