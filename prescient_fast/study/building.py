"""The model that a variant describes, ready to train."""

import copy
from dataclasses import asdict

from prescient_fast.model.config import Dropouts, PredictorConfig
from prescient_fast.model.future import FutureModule, Predictor
from prescient_fast.model.language_model import LanguageModel
from prescient_fast.study.probes.batched import Task
from prescient_fast.study.probes.training import Probes
from prescient_fast.study.settings import Settings
from prescient_fast.study.variants import Variant
from prescient_fast.training.seeds import reseed


def build(
    variant: Variant, start: LanguageModel, probes: Probes | None, settings: Settings, repeat: int = 0
) -> LanguageModel:
    """`start` with the variant's modules. Only what it trains needs gradients, and the rest is not copied."""
    future, futures, predictor = variant.future_config(settings), {}, None
    device, frozen = start.embedding.device, variant.lstm == "frozen"
    if variant.feed:
        reseed(settings.seed, "predictor", repeat)  # a model and its controls start from the same weights
        feed = "future" if variant.feed == "earlier" else variant.feed
        sizes = start.config.hidden_sizes[-1], start.vector_size(variant.future or "word")
        predictor = Predictor(*sizes, PredictorConfig(feed, settings.probes.hidden_size)).to(device)
    if future and probes:
        reseed(settings.seed, "future module", repeat)
        probe = probes.modules[Task(f"h{future.layer}", future.kind, future.distance, repeat)]
        futures[future] = _future_module(variant, probe, start).to(device)

    model = start.with_heads(futures, predictor, share_lstm=frozen)
    dropout = settings.dropout
    model.dropouts = Dropouts(future=dropout.future) if frozen else Dropouts(**asdict(dropout))
    for name, weight in model.named_parameters():
        if not frozen and not name.startswith("futures"):
            # Two biases that are only ever added would learn at twice the rate.
            weight.requires_grad_("bias_hh" not in name)
    for layer in model.layers:
        layer.myopic = variant.myopic
    return model


def _future_module(variant: Variant, probe: FutureModule, start: LanguageModel) -> FutureModule:
    module = copy.deepcopy(probe).cpu()  # where the same seed draws the same weights on any machine
    if variant.module != "probe" or variant.lstm == "scratch":
        module.hidden.reset_parameters()
        module.out.reset_parameters()
    if variant.lstm == "scratch":  # its states will not be the base's, so only their typical size is borrowed
        module.scale.fill_(module.scale.median())
        module.start_as(start.output_bias)
    is_used = variant.future_loss or variant.feed in ("future", "earlier")
    module.requires_grad_(is_used and variant.module != "untrained")
    if module.bias is not None and not variant.future_loss:
        module.bias.requires_grad_(False)  # nothing else reaches it
    return module
