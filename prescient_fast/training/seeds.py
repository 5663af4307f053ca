"""Random numbers that depend on the run's seed and their purpose, and not on what ran before."""

import hashlib

import torch


def seed_for(seed: int, *purpose: object) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7])


def reseed(seed: int, *purpose: object) -> None:
    torch.manual_seed(seed_for(seed, *purpose))
