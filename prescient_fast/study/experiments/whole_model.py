"""The experiment that trains every weight: the base model, fine-tuning and A."""

from dataclasses import asdict

from torch import Tensor

from prescient_fast.model.config import Dropouts
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.model.stream import Carried
from prescient_fast.nn.losses import prescient_loss
from prescient_fast.study.experiments.heads import future_term, horizon_of
from prescient_fast.study.experiments.sources import carried, layer_states
from prescient_fast.study.settings import Settings
from prescient_fast.study.training.loop import Experiment, Losses
from prescient_fast.study.training.optimiser import Member


class WholeModel(Experiment):
    """With a `future_weight` of 0 the future modules still run, so that a control draws the same masks."""

    def __init__(
        self, model: LanguageModel, settings: Settings, future_weight: float = 0.0, rate_factor: float = 1.0
    ) -> None:
        super().__init__()
        self.model, self.recipe, self.future_weight = model, settings.recipe, future_weight
        self.members = [Member(model, rate_factor)]
        self.horizon = max(
            [1, *(horizon_of(future.kind, future.distance) for future in model.config.futures)]
        )
        model.dropouts = Dropouts(**asdict(settings.dropout))
        model.requires_grad_(True)
        for module in model.futures:
            module.requires_grad_(future_weight > 0)
        for layer in model.layers:  # two biases that are only ever added would learn at twice the rate
            layer.get_parameter("bias_hh_l0").requires_grad_(False)

    def zero_state(self, batch: int) -> Carried:
        return carried(self.model.zero_state(batch))

    def forward(self, window: Tensor, state: Carried) -> Losses:
        model = self.model
        reading = model(window[: -self.horizon].clamp(min=0), layer_states(state, model))
        targets = window[1:].unfold(0, self.horizon, 1)
        futures = [
            future_term(future.kind, future.distance, vectors, targets, module.bias, model.embedding)
            for future, module, vectors in zip(
                model.config.futures, model.futures, reading.futures, strict=True
            )
            if self.training and self.future_weight
        ]
        total, next_word, _ = prescient_loss(
            reading.features,
            model.output_weight,
            targets[..., 0],
            linear_bias=model.output_bias,
            futures=futures,
            future_weight=self.future_weight,
        )
        if self.training:
            total = total + self.recipe.activation_penalty * _mean_square(reading.dropped)
            total = total + self.recipe.change_penalty * _mean_square(reading.layers[-1].diff(dim=0))
        return Losses(total, next_word[None], carried(reading.state))


def _mean_square(x: Tensor) -> Tensor:
    return x.float().square().mean()
