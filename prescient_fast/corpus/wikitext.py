"""WikiText (Merity, Xiong, Bradbury and Socher, 2016; CC BY-SA), from the Hugging Face Hub."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from prescient_fast.corpus.source import Source
from prescient_fast.corpus.tokenizer import UNK
from prescient_fast.errors import UserError

REPOSITORY, REVISION = "Salesforce/wikitext", "b08601e04326c79dfdd32d625aee71d232d685c3"
SMALL_FILES = {
    "train": "wikitext-2-v1/train-00000-of-00001.parquet",
    "valid": "wikitext-2-v1/validation-00000-of-00001.parquet",
    "test": "wikitext-2-v1/test-00000-of-00001.parquet",
}
LARGE_FILE = "wikitext-103-v1/train-00000-of-00002.parquet"  # half of WikiText-103, far more than we need
TOKENS = {"train": 2_088_628, "valid": 217_646, "test": 245_569}
WORDS = 33_278
SUBSET_TOKENS = 2_000_000
BLANK = " \n"
TITLE = re.compile(r" = [^=].* = \n")


def wikitext_2() -> dict[str, Source]:
    return {
        split: Source(f"WikiText-2's {split} split", REVISION + file, partial(_blocks, file), TOKENS[split])
        for split, file in SMALL_FILES.items()
    }


def wikitext_103_subset() -> Source:
    name = "a part of WikiText-103 that shares no article with WikiText-2"
    return Source(name, REVISION + LARGE_FILE, _subset)


def _subset() -> Iterator[str]:
    small = [article for file in SMALL_FILES.values() for article in _articles(_lines(file))]
    words = {word for article in small for line in article for word in line.split()}

    def title(article: list[str]) -> tuple[str, ...]:
        # As WikiText-2 spells it: there, the rare words of a title are <unk> too.
        line = next((line for line in article if line != BLANK), "")
        return tuple(word if word in words else UNK for word in line.split())

    taken, tokens = set(map(title, small)), 0
    for article in _articles(_lines(LARGE_FILE)):
        if title(article) not in taken:
            text = "".join(article)
            yield text
            tokens += len(text.split()) + len(article)
            if tokens >= SUBSET_TOKENS:
                return
    raise UserError(f"{LARGE_FILE} gave only {tokens:,} new tokens, so the download is damaged")


def _articles(lines: Iterable[str]) -> Iterator[list[str]]:
    """A title has a blank line on each side; lines of formulas and legends that look like one do not."""
    article: list[str] = []
    for line in lines:
        if line == BLANK and len(article) > 2 and article[-2] == BLANK and TITLE.fullmatch(article[-1]):
            yield article[:-2]
            article = article[-2:]
        article.append(line)
    yield article


def _blocks(file: str) -> Iterator[str]:
    return map("".join, _batches(file))


def _lines(file: str) -> Iterator[str]:
    return chain.from_iterable(_batches(file))


def _batches(file: str) -> Iterator[list[str]]:
    import pyarrow.parquet

    path = _download(file)
    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(1024, columns=["text"]):
            yield [row or BLANK for row in batch.column("text").to_pylist()]
    except (OSError, KeyError, pyarrow.ArrowException) as error:
        raise UserError(f"{path} is damaged: delete the file that it links to, and run again") from error


def _download(file: str) -> str:
    import huggingface_hub

    verbosity = huggingface_hub.logging.get_verbosity()
    huggingface_hub.logging.set_verbosity_error()  # or each retry would print a line
    try:
        return huggingface_hub.hf_hub_download(REPOSITORY, file, repo_type="dataset", revision=REVISION)
    except Exception as error:  # the Hub's HTTP client, and so its errors, change between releases
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:120] or type(error).__name__
        option = "--future-data" if file == LARGE_FILE else "--data"
        advice = "check the network"
        if huggingface_hub.constants.HF_HUB_OFFLINE:  # the Hub's client takes either name for it
            name = "HF_HUB_OFFLINE" if os.environ.get("HF_HUB_OFFLINE") else "TRANSFORMERS_OFFLINE"
            cause, advice = f"{name} is set, and it is not in the Hub's cache", f"unset {name}"
        raise UserError(
            f"cannot download {REPOSITORY} ({cause}): {advice}, or give {option} a local copy"
        ) from error
    finally:
        huggingface_hub.logging.set_verbosity(verbosity)
