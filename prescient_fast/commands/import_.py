"""`prescient import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prescient_fast.corpus.display import printable


def import_(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="A state dict or a pickled model.")],
    vocab: Annotated[
        Path, Option(help="Its vocab.txt, or the corpus folder with train.txt, valid.txt and test.txt.")
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    encoding: Annotated[str, Option(help="The encoding of the vocabulary or corpus.")] = "utf-8",
) -> None:
    """Convert a word_language_model, colorless-green or AWD-LSTM checkpoint, without running code from it."""
    from prescient_fast.model.importing.checkpoint import import_checkpoint

    model = import_checkpoint(checkpoint, vocab, out, encoding=encoding)
    sizes = "-".join(map(str, (model.config.embedding_size, *model.config.hidden_sizes)))
    tied = "tied" if model.config.tied else "untied"
    print(f"saved {printable(str(out))}: {sizes}, {tied}, {len(model.vocabulary):,} words")
