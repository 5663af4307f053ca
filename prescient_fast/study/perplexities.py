"""Table 3's perplexities, and how often each model changes the base's first choice."""

from collections.abc import Iterator, Mapping, Sequence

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


def score_models(
    repeats: Sequence[Mapping[str, Trained]], corpus: Corpus
) -> tuple[list[list[LanguageModelRow]], Tensor]:
    """Each repeat's rows, and how much more log-probability B gives each validation token than B-random.

    The first row is the base's. It and all that share its LSTM take one reading of each split.
    """
    entries = [trained for repeat in repeats for trained in repeat.values()]
    rows, names = [entry.row for entry in entries], list(repeats[0])
    shared = [0, *(at for at, row in enumerate(rows) if row.variant.lstm == "frozen")]
    readings = [shared, *([at] for at in range(len(rows)) if at not in shared)]
    tallies = [Tally(1, corpus.articles) for _ in rows]
    changed = {split: [0.0] * len(rows) for split in SPLITS}
    gains, signs = torch.zeros(len(corpus.valid)), {names.index("B-random"): 1, names.index("B"): -1}

    with progress("scoring models", len(SPLITS) * len(readings)) as advance:
        for split in SPLITS:
            base_choices = torch.empty(len(getattr(corpus, split)), dtype=torch.int64)
            for reading in readings:
                for positions, scores in read_scores([rows[at] for at in reading], corpus, split):
                    for at, (_, losses, choices, _) in zip(reading, scores, strict=True):
                        tallies[at].add(
                            split, positions, losses[None], torch.ones_like(losses[None], dtype=torch.bool)
                        )
                        if at == 0:
                            base_choices[positions] = choices.cpu()
                        changed[split][at] += int((choices.cpu() != base_choices[positions]).sum())
                        if split == "valid" and at in signs:
                            gains[positions] += signs[at] * losses.cpu()
                advance(1)

    def table_row(at: int) -> LanguageModelRow:
        variant = rows[at].variant
        valid, test = (changed[split][at] / len(getattr(corpus, split)) for split in SPLITS)
        row: LanguageModelRow = {
            "model": variant.name,
            **tallies[at].perplexities(0),
            "changed": BySplit(valid=valid, test=test),
            "trials": list(entries[at].trials),
            "controls": [name for name in variant.controls if name in names],
        }
        if variant.description:
            row["description"] = variant.description
        return row

    found = map(table_row, range(len(rows)))
    return [[next(found) for _ in repeat] for repeat in repeats], gains


@torch.no_grad()
def read_scores(rows: Sequence[Row], corpus: Corpus, split: Split) -> Iterator[tuple[Tensor, list[Scores]]]:
    """Positions of the split, and the losses and first choices there of rows that share an LSTM."""
    objective, model = NextWord(rows, Recipe()).eval(), rows[0].model
    text, device = getattr(corpus, split), model.embedding.device

    def read(tokens: Tensor, state: Carried) -> tuple[dict[str, Tensor], Carried]:
        with scoring_precision(device):
            readings, state = objective.read(tokens, state)
        return {str(at): reading.features for at, reading in enumerate(readings)}, state

    for positions, found, words in read_stream(
        read, objective.zero_state, text, model.vocabulary.eos, device
    ):
        with scoring_precision(device):
            head = model.output_weight, model.output_bias, words[:, 0]
            scores = [score_rows(features, *head, choice=True) for features in found.values()]
        yield positions, scores
