"""The optimizer's settings. This needs no torch, so that a bad setting is refused at once."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(strict=True, ge=1, le=10**9)]
Positive = Annotated[float, Field(strict=True, gt=0, le=10**6, allow_inf_nan=False)]
Amount = Annotated[float, Field(strict=True, ge=0, le=10**30, allow_inf_nan=False)]
Share = Annotated[float, Field(strict=True, ge=0, lt=1, allow_inf_nan=False)]


@dataclass(frozen=True)
class Schedule:
    """Adam's constants and the course of its learning rate. Shares are of all steps."""

    rate: Positive = 0.0025
    l2: Amount = 4e-6
    embedding_rate: Positive = 0.02  # for the embedding and all biases
    embedding_l2: Amount = 1.2e-6
    beta1: Share = 0.3
    beta2: Share = 0.999
    clip: Positive = 0.25
    warm_up: Share = 0.03
    hold: Share = 0.4  # then the rate falls in a line
    floor: Share = 0.05  # to this share of itself
    average: Share = 0.08  # the result averages about this share of the latest steps
    checks: Count = 10  # readings of the held-out text; the best one's weights are kept
