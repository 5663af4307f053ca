"""`prescient probe`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from prescient_fast.commands.options import Model, Overwrite


def probe(
    model: Model,
    data: Annotated[str, Option(help="wikitext-2, demo, a folder of splits, or a file.")],
    out: Annotated[Path, Option(help="The folder for the report, and for the model with its probes.")],
    future_data: Annotated[str | None, Option(help="More text for the probes, unseen by the model.")] = None,
    encoding: Annotated[str | None, Option(help="Of the files.", show_default="utf-8")] = None,
    tokenize: Annotated[str | None, Option(help="auto, prose or spaces.")] = None,
    preset: Annotated[
        str | None,
        Option(help="The probes' size: poster or demo.", show_default="poster, or demo for its text"),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A TOML file of settings, which override the preset's.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as probes.steps=400.")
    ] = None,
    seed: Annotated[int | None, Option(help="The first seed.", show_default="0")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds to run.", show_default="1")] = None,
    controls: Annotated[bool | None, Option(help="Run every control, or only the two tables.")] = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Ask what a model's states hold of later words: Tables 1 and 2, their controls and the report."""
    from prescient_fast.study.configuration import load_settings, parse_assignment

    named = {"base": str(model), "seed": seed, "seeds": seeds, "controls": controls, "device": device}
    named |= {"corpus.data": data, "corpus.future_data": future_data}
    named |= {"corpus.encoding": encoding, "corpus.tokenize": tokenize}
    options = dict(map(parse_assignment, assignments or []))
    options |= {key: value for key, value in named.items() if value is not None}
    settings = load_settings(preset or ("demo" if data == "demo" else "poster"), config, options)

    # After the settings, whose errors need not wait for torch.
    from prescient_fast.study.probes.api import probe_saved_model
    from prescient_fast.study.run import run_study

    try:
        run_study(settings, out, overwrite=overwrite, study=probe_saved_model)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        raise
