"""Every setting of a run. The defaults are the poster's; presets/ holds what each preset changes."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, StrictBool

from prescient_fast.corpus.settings import CorpusSettings
from prescient_fast.errors import UserError
from prescient_fast.training.schedule import Amount, Count, Positive, Schedule, Share

Counts = Annotated[tuple[Count, ...], Field(min_length=1)]
Shares = Annotated[tuple[Share, ...], Field(min_length=1)]
Positives = Annotated[tuple[Positive, ...], Field(min_length=1)]


@dataclass(frozen=True)
class ModelSettings:
    embedding_size: Count = 400
    hidden_sizes: Counts = (1150, 1150, 400)
    tied: StrictBool = True
    input_gain: Positive = 4.0  # the input matrices start this many times larger than PyTorch's


@dataclass(frozen=True)
class DropoutSettings:
    word: Share = 0.09
    input: Share = 0.375
    between: Share = 0.2
    output: Share = 0.325
    weight: Share = 0.275
    future: Share = 0.15


@dataclass(frozen=True)
class Recipe(Schedule):
    """Training a whole language model."""

    epochs: Positive = 20.0
    batch_size: Count = 80  # of every experiment, over all processes
    sequence_length: Annotated[Count, Field(ge=2)] = 70
    activation_penalty: Amount = 2.0
    change_penalty: Amount = 1.0


@dataclass(frozen=True)
class ProbeSettings(Schedule):
    """Training small networks on a frozen LSTM: the probes, and B's predictors."""

    rate: Positive = 0.002
    l2: Amount = 1e-5
    embedding_rate: Positive = 0.002
    embedding_l2: Amount = 0.0
    beta1: Share = 0.9
    beta2: Share = 0.99
    clip: Positive = 1.0
    warm_up: Share = 0.05
    hold: Share = 0.3
    average: Share = 0.15
    steps: Count = 800
    hidden_size: Count = 1024
    distances: Counts = (1, 2, 3)
    windows: Counts = (1, 3, 10)
    sampled_vocabulary: Count = 2048  # words scored in a training step
    context: Count = 20  # words in the weighted-embedding baseline


@dataclass(frozen=True)
class TuningSettings:
    """Table 3. Each list is searched in turn, with the first value of the later ones."""

    rates: Positives = (3e-5, 1.2e-4, 5e-4)  # for fine-tuning and A
    predictor_rates: Positives = (1e-4, 4e-4, 1.6e-3)  # for B
    mixes: Shares = (0.0, 0.5)  # training text's share of each batch
    future_weights: Positives = (0.1, 0.03, 0.3, 1.0)  # λ
    epochs: Positive = 2.0  # a model's length, in future texts
    checks: Count = 4
    trial_steps: Count = 80  # the most that one trial of a setting takes
    repeats: Count = 3  # trainings of the probes and of each tuned row, if there are controls
    layer: Count = 2  # that A's and B's future module reads; the last, in a shallower model
    window: Count = 3  # of A-bag and B-bag


@dataclass(frozen=True)
class EvaluationSettings:
    check_tokens: Count = 250_000  # the most held-out text that one check reads
    sampled_positions: Count = 4096  # per split, for the base model's own +n distribution
    samples: Count = 256  # at each of them
    prompts: Count = 512
    prompt_length: Count = 10
    generated_length: Count = 100


@dataclass(frozen=True)
class CheckpointSettings:
    steps: Count = 200  # one may be written this often; sequences then start afresh from a zero state
    seconds: Amount = 60.0  # and is, once this long has passed since the last


@dataclass(frozen=True)
class Settings:
    seed: Annotated[int, Field(strict=True, ge=0, le=10**18)] = 0
    seeds: Count = 1
    device: str = "auto"
    threads: Count | None = None  # on the CPU; PyTorch chooses unless it is given
    base: str | None = None  # a saved model, to study in place of a new one
    controls: StrictBool = True
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    model: ModelSettings = ModelSettings()
    dropout: DropoutSettings = DropoutSettings()
    recipe: Recipe = Recipe()
    probes: ProbeSettings = ProbeSettings()
    tuning: TuningSettings = TuningSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @property
    def repeats(self) -> int:
        """How often one seed trains the cheap stages."""
        return self.tuning.repeats if self.controls else 1

    def __post_init__(self) -> None:
        for key, values in [("distances", self.probes.distances), ("windows", self.probes.windows)]:
            if len(set(values)) < len(values):
                raise UserError(f"probes.{key} repeats a value: {list(values)}")
        if 1 not in self.probes.distances:
            raise UserError("probes.distances must include 1, since A and B start from the +1 probe")
        if self.tuning.window not in self.probes.windows:
            raise UserError(f"tuning.window ({self.tuning.window}) must be one of probes.windows")
        if self.model.tied and self.model.embedding_size != self.model.hidden_sizes[-1]:
            raise UserError(
                f"the last of model.hidden_sizes ({self.model.hidden_sizes[-1]}) must equal "
                f"model.embedding_size ({self.model.embedding_size}), unless model.tied is false"
            )
