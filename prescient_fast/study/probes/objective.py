"""The probes' losses on one window of text."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from prescient_fast.model.future import FutureModule
from prescient_fast.model.stream import Carried
from prescient_fast.study.probes.batched import Task, cosines, run_probes, window_directions
from prescient_fast.study.probes.sampled_vocabulary import SampledVocabulary
from prescient_fast.study.probes.sources import Sources
from prescient_fast.training.loop import Losses, Objective


class ProbeObjective(Objective):
    def __init__(
        self,
        probes: Mapping[Task, FutureModule],
        sources: Sources,
        vocabulary: SampledVocabulary,
        dropout: float,
    ) -> None:
        super().__init__()
        self.probes, self.sources, self.vocabulary, self.dropout = probes, sources, vocabulary, dropout
        self.heads = nn.ModuleList(nn.ModuleDict({"module": probe}) for probe in probes.values())  # as stored
        self.horizon, self.replayable = max(task.horizon for task in probes), sources.subject.replayable

    def zero_state(self, batch: int) -> Carried:
        return self.sources.zero_state(batch)

    def forward(self, window: Tensor, state: Carried) -> Losses:
        found, state = self.sources.read(window[: -self.horizon].clamp(min=0), state)
        rows = {task.source: found[task.source].flatten(0, 1) for task in self.probes}
        targets, subject = window[1:].unfold(0, self.horizon, 1).flatten(0, 1), self.sources.subject
        totals, parts = [], dict[Task, Tensor]()
        for distances, tasks, vectors in run_probes(self.probes, rows, self.dropout * self.training):
            last = torch.stack([targets[:, task.horizon - 1] for task in tasks[: len(distances)]])
            if tasks[0].kind == "word":  # every check is against the same sample of words
                biases = torch.stack([self.probes[task].get_parameter("bias") for task in tasks])
                total, losses = self.vocabulary.loss(
                    vectors, subject.output_weight, biases, last, self.training
                )
            else:
                misses = 1 - cosines(vectors, window_directions(targets, distances, subject.embedding))
                losses = (misses * (last >= 0)).sum(2) / (last >= 0).sum(1).clamp(min=1)
                total = losses.sum()
            totals.append(total)
            parts.update(zip(tasks, losses.detach().flatten(), strict=True))
        return Losses(torch.stack(totals).sum(), torch.stack([parts[task] for task in self.probes]), state)
