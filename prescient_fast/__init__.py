"""Fused GPU kernels for LSTMs, and the study "Prescient Language Models" built on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prescient_fast.analysis.extraction import extract as extract
    from prescient_fast.analysis.generation import generate as generate
    from prescient_fast.analysis.interventions import Intervention as Intervention
    from prescient_fast.analysis.minimal_pairs import pairs as pairs
    from prescient_fast.analysis.prediction import predict as predict
    from prescient_fast.analysis.scoring import score as score
    from prescient_fast.model.importing.checkpoint import import_checkpoint as import_checkpoint
    from prescient_fast.model.storage import load as load
    from prescient_fast.nn.cell import LSTMCell as LSTMCell
    from prescient_fast.nn.compare import compare as compare
    from prescient_fast.nn.convert import convert as convert
    from prescient_fast.nn.convert import revert as revert
    from prescient_fast.nn.cross_entropy import linear_cross_entropy as linear_cross_entropy
    from prescient_fast.nn.explain import explain as explain
    from prescient_fast.nn.losses import FutureBag as FutureBag
    from prescient_fast.nn.losses import FutureWords as FutureWords
    from prescient_fast.nn.losses import prescient_loss as prescient_loss
    from prescient_fast.nn.lstm import LSTM as LSTM
    from prescient_fast.study.probes.api import probe as probe

# Each name loads its module on first use, so that `prescient --help` need not wait for torch.
_HOMES = {
    "LSTM": "nn.lstm",
    "LSTMCell": "nn.cell",
    "convert": "nn.convert",
    "revert": "nn.convert",
    "compare": "nn.compare",
    "explain": "nn.explain",
    "linear_cross_entropy": "nn.cross_entropy",
    "prescient_loss": "nn.losses",
    "FutureWords": "nn.losses",
    "FutureBag": "nn.losses",
    "load": "model.storage",
    "import_checkpoint": "model.importing.checkpoint",
    "score": "analysis.scoring",
    "pairs": "analysis.minimal_pairs",
    "Intervention": "analysis.interventions",
    "extract": "analysis.extraction",
    "predict": "analysis.prediction",
    "probe": "study.probes.api",
    "generate": "analysis.generation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
