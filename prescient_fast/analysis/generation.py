"""Continuing prompts of text."""

from collections.abc import Sequence

import torch

from prescient_fast.analysis.batches import prompt_tokens
from prescient_fast.analysis.running import ModelOrFolder, inference, open_model
from prescient_fast.analysis.sampling import Sampling, sample
from prescient_fast.errors import UserError

MAX_TOKENS = 100_000_000


def generate(
    model: ModelOrFolder,
    prompts: str | Sequence[str] = "",
    *,
    length: int = 50,
    samples: int = 1,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int = 0,
    past_eos: bool = False,
    half: bool = False,
) -> list[str]:
    """`samples` continuations of each prompt in turn, as tokens with spaces between.

    Each has `length` tokens, or ends with its line unless `past_eos`. A temperature of 0 is greedy.
    """
    sampling = Sampling(temperature, top_k, top_p)
    prompts = [prompts] if isinstance(prompts, str) else prompts
    if min(length, samples, len(prompts)) < 1 or length * samples * len(prompts) > MAX_TOKENS:
        raise UserError(
            f"prompts, samples and length must each be 1 or more, for {MAX_TOKENS:,} tokens at most"
        )
    if not 0 <= seed < 2**64:
        raise UserError(f"the seed must be from 0 to 2**64 - 1, not {seed}")
    model = open_model(model)
    vocabulary = model.vocabulary
    encoded = [torch.tensor(prompt_tokens(vocabulary, prompt)[0]) for prompt in prompts]
    stop = None if past_eos else vocabulary.eos
    with inference(model, half):
        rows = sample(
            model, [ids for ids in encoded for _ in range(samples)], length, sampling, seed, stop
        ).tolist()
    return [" ".join(vocabulary.decode(ids[: ids.index(stop)] if stop in ids else ids)) for ids in rows]
