"""`prescient predict`."""

from typing import Annotated

from typer import Argument, Option

from prescient_fast.commands import analysis_options as shared
from prescient_fast.commands import options
from prescient_fast.corpus.display import printable


def predict(
    model: options.Model,
    text: Annotated[str, Argument(metavar="TEXT", help="The text itself, in quotes.")],
    top: Annotated[int, Option(min=1, help="How many words to show.")] = 5,
    silence: shared.Silence = None,
    intervene: shared.Intervene = None,
    device: options.Device = "auto",
) -> None:
    """Show the likeliest next words and +n words after each token."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from prescient_fast.analysis import prediction
    from prescient_fast.analysis.running import open_model

    def cell(guesses: list[prediction.Guess]) -> Text:
        parts = (Text.assemble(printable(word), (f"({p:.1%})", "dim")) for word, p in guesses)
        return Text("  ").join(parts)

    loaded = open_model(model, device)
    rows = prediction.predict(loaded, text, top=top, interventions=shared.interventions(intervene, silence))
    table = Table()
    for heading in ("After", "Next word", *(f"+{n} word" for n in rows[0].future)):
        table.add_column(heading, overflow="fold")
    for row in rows:
        unknown = loaded.vocabulary.ids[row.token] == loaded.vocabulary.unk and row.word != row.token
        word = f"{row.word} ({row.token})" if unknown else row.word
        table.add_row(Text(printable(word), "bold"), *map(cell, (row.next, *row.future.values())))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # one line for each token
    console.print(table)
