"""`prescient generate`."""

import sys
from typing import Annotated

from typer import Argument, Option

from prescient_fast.commands import analysis_options as shared
from prescient_fast.commands import options
from prescient_fast.corpus.display import printable


def generate(
    model: options.Model,
    prompts: Annotated[
        list[str] | None, Argument(metavar="[PROMPT]...", help="The texts to continue, each in quotes.")
    ] = None,
    length: Annotated[int, Option(min=1, help="The most tokens to add.")] = 50,
    samples: Annotated[int, Option(min=1, help="Continuations of each prompt.")] = 1,
    greedy: Annotated[bool, Option("--greedy", help="Always take the likeliest word.")] = False,
    temperature: Annotated[float, Option(help="Below 1 favours likely words.")] = 1.0,
    top_k: Annotated[int | None, Option(help="Draw from the k likeliest words.")] = None,
    top_p: Annotated[float, Option(help="Draw from the fewest words that hold this probability.")] = 1.0,
    seed: Annotated[int, Option(help="The same seed gives the same text.")] = 0,
    past_eos: Annotated[bool, Option("--past-eos", help="Go on when the model ends the line.")] = False,
    silence: shared.Silence = None,
    intervene: shared.Intervene = None,
    half: options.Half = False,
    device: options.Device = "auto",
) -> None:
    """Continue prompts. Each line printed is a prompt and one continuation."""
    from prescient_fast.analysis import generation
    from prescient_fast.analysis.running import open_model

    loaded, prompts = open_model(model, device), prompts or [""]
    continuations = generation.generate(
        loaded,
        prompts,
        length=length,
        samples=samples,
        temperature=0 if greedy else temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        past_eos=past_eos,
        interventions=shared.interventions(intervene, silence),
        half=half,
    )
    tokens = loaded.vocabulary.tokenize(" ".join(prompts))
    if unknown := dict.fromkeys(token.typed for token in tokens if token.text not in loaded.vocabulary):
        print("read as <unk>:", printable(" ".join(unknown)), file=sys.stderr)
    for index, continuation in enumerate(continuations):
        print(printable(" ".join([*prompts[index // samples].split(), *continuation.split()])))
    sys.stdout.flush()  # while a closed pipe is still handled
