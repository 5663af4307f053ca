"""Fused GPU kernels for LSTMs, and the study "Prescient Language Models" built on them."""

from prescient_fast.nn.losses import FutureBag, FutureWords, linear_cross_entropy, prescient_loss
from prescient_fast.nn.lstm import LSTM

__all__ = ["LSTM", "FutureBag", "FutureWords", "linear_cross_entropy", "prescient_loss"]
