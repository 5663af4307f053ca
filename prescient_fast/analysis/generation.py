"""Continuing prompts of text."""

from collections.abc import Sequence

import torch

from prescient_fast.analysis.interventions import Interventions, Units, check_found, listed, prepare
from prescient_fast.analysis.patches import eos_symbol, symbols_of
from prescient_fast.analysis.running import ModelOrFolder, inference, open_model
from prescient_fast.analysis.sampling import Sampling, sample
from prescient_fast.analysis.tokens import Splitter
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
    silence: Units | None = None,
    interventions: Interventions = (),
    half: bool = False,
    device: str = "auto",
) -> list[str]:
    """`samples` continuations of each prompt in turn, as tokens with spaces between.

    Each has `length` tokens, or ends with its line unless `past_eos`. A temperature of 0 is greedy.
    An intervention's positions are in the prompt; one without any lasts through the continuation.
    """
    sampling = Sampling(temperature, top_k, top_p)
    prompts = [prompts] if isinstance(prompts, str) else prompts
    if min(length, samples, len(prompts)) < 1 or length * samples * len(prompts) > MAX_TOKENS:
        raise UserError(
            f"prompts, samples and length must each be 1 or more, for {MAX_TOKENS:,} tokens at most"
        )
    if not 0 <= seed < 2**64:
        raise UserError(f"the seed must be from 0 to 2**64 - 1, not {seed}")
    model = open_model(model, device)
    vocabulary, splitter = model.vocabulary, Splitter(model.vocabulary)
    patches, tokens = prepare(model, splitter, listed(interventions, silence)), splitter.unfinished(prompts)
    first, symbols = (
        torch.from_numpy(eos_symbol(patches, vocabulary.eos)),
        torch.from_numpy(symbols_of(patches, tokens)),
    )
    check_found(patches)
    encoded = [torch.cat([first, prompt]) for prompt in symbols.split(tokens.lengths.tolist())]
    repeated, stop = (
        [prompt for prompt in encoded for _ in range(samples)],
        None if past_eos else vocabulary.eos,
    )
    with inference(model, half):
        rows = sample(model, repeated, length, sampling, seed, stop, patches).tolist()
    return [" ".join(vocabulary.decode(ids[: ids.index(stop)] if stop in ids else ids)) for ids in rows]
