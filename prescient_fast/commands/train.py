"""`prescient train`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from prescient_fast.commands.options import Overwrite

TEXT = "Text"  # the panel of --help that these options go in


def train(
    preset: Annotated[str, Option(help="demo, poster or best.")] = "demo",
    out: Annotated[Path | None, Option(help="The run's folder.", show_default="runs/PRESET")] = None,
    config: Annotated[
        Path | None, Option(help="A TOML file of settings, which override the preset's.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as dropout.word=0.2.")
    ] = None,
    data: Annotated[
        str | None, Option(help="wikitext-2, a folder of splits, or a file.", rich_help_panel=TEXT)
    ] = None,
    future_data: Annotated[
        str | None, Option(help="Text that the base does not see.", rich_help_panel=TEXT)
    ] = None,
    future_share: Annotated[
        float | None, Option(help="Or hold back this share of the training text.", rich_help_panel=TEXT)
    ] = None,
    encoding: Annotated[
        str | None, Option(help="Of the files.", show_default="utf-8", rich_help_panel=TEXT)
    ] = None,
    tokenize: Annotated[str | None, Option(help="auto, prose or spaces.", rich_help_panel=TEXT)] = None,
    max_vocabulary: Annotated[int | None, Option(help="Keep this many words.", rich_help_panel=TEXT)] = None,
    min_count: Annotated[int | None, Option(help="Keep words seen this often.", rich_help_panel=TEXT)] = None,
    base: Annotated[str | None, Option(help="Study this saved model in place of a new one.")] = None,
    seed: Annotated[int | None, Option(help="The first seed.", show_default="0")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds to run.", show_default="1")] = None,
    epochs: Annotated[float | None, Option(help="Of the base model.")] = None,
    batch_size: Annotated[int | None, Option(help="Sequences in a step, over all processes.")] = None,
    controls: Annotated[
        bool | None, Option(help="Run every control, or only the poster's three tables.")
    ] = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a language model and run the study on it. The same command resumes an interrupted run."""
    from prescient_fast.study.configuration import load_settings, parse_assignment

    named = {
        "corpus.data": data,
        "corpus.future_data": future_data,
        "corpus.future_share": future_share,
        "corpus.encoding": encoding,
        "corpus.tokenize": tokenize,
        "corpus.max_vocabulary": max_vocabulary,
        "corpus.min_count": min_count,
        "recipe.epochs": epochs,
        "recipe.batch_size": batch_size,
        "base": base,
        "seed": seed,
        "seeds": seeds,
        "controls": controls,
        "device": device,
    }
    options = dict(map(parse_assignment, assignments or []))
    settings = load_settings(preset, config, options | {k: v for k, v in named.items() if v is not None})

    from prescient_fast.study.run import run_study  # after the settings, whose errors need not wait for torch

    try:
        run_study(settings, out or Path("runs", preset), overwrite=overwrite)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        raise
