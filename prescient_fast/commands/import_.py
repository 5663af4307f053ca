"""`prescient import`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prescient_fast.commands import options
from prescient_fast.corpus.display import printable


def import_(
    checkpoint: Annotated[
        Path, Argument(metavar="CHECKPOINT", help="A state dict, a pickled model or a safetensors file.")
    ],
    vocab: Annotated[
        Path,
        Option(
            help="Its vocab.txt or vocab.json, or the corpus folder with train.txt, valid.txt and test.txt."
        ),
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    encoding: Annotated[str, Option(help="The encoding of the vocabulary or corpus.")] = "utf-8",
    key: Annotated[str | None, Option(help="Which model to take, if the checkpoint holds several.")] = None,
    text: Annotated[
        Path | None, Option(help="Text to try the model on.", show_default="train.txt of a corpus folder")
    ] = None,
    check: Annotated[bool, Option(help="Refuse a model that cannot predict that text.")] = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Convert another project's LSTM language model, without running code from it."""
    from prescient_fast.model.importing.checkpoint import import_checkpoint

    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        model = import_checkpoint(
            checkpoint, vocab, out, encoding=encoding, key=key, text=text, check=check, overwrite=overwrite
        )
    for note in notes:
        print(printable(str(note.message)), file=sys.stderr)
    sizes = "-".join(map(str, (model.config.embedding_size, *model.config.hidden_sizes)))
    tied = "tied" if model.config.tied else "untied"
    print(f"saved {printable(str(out))}: {sizes}, {tied}, {len(model.vocabulary):,} words")
