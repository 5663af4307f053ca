"""A corpus ready for training: tokenised once, cached, and memory-mapped."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from prescient_fast.corpus import wikitext
from prescient_fast.corpus.building import build
from prescient_fast.corpus.demo import demo_sources
from prescient_fast.corpus.settings import CorpusSettings
from prescient_fast.corpus.source import Source, file_source, folder_sources
from prescient_fast.corpus.tokenizer import UNK, Tokenizer
from prescient_fast.corpus.vocabulary import Vocabulary, read_words
from prescient_fast.errors import UserError
from prescient_fast.files import atomic_folder, cache_folder, checksum, read_json

__all__ = ["Corpus", "CorpusSettings", "load_corpus"]

SPLITS = ("train", "valid", "test", "future")
CHECKSUMS = "checksums.txt"
CACHE_VERSION = 2  # goes up whenever the same text and settings would give other tokens


@dataclass(frozen=True, eq=False)
class Corpus:
    name: str
    vocabulary: Vocabulary
    train: np.ndarray  # the four splits are int32, (tokens,)
    valid: np.ndarray
    test: np.ndarray
    future: np.ndarray  # text that the base model does not train on
    articles: dict[str, np.ndarray]  # by split: where each article starts, and then the split's length
    counts: np.ndarray  # of each word in `train`; zero for a word seen only in held-back text
    hashes: dict[str, str]  # SHA-256 of each text read, unpacked, as UTF-8 with "\n" line ends
    is_wikitext_2: bool
    future_text: str  # what `future` is, in words
    notes: list[str]  # choices made for the user, to announce
    caveats: list[str]  # what a reader of the results must know


def load_corpus(settings: CorpusSettings, vocabulary: Vocabulary | None = None) -> Corpus:
    """Read the texts of `settings`, under a model's `vocabulary` or one made from the training text."""
    sources = _find_sources(settings)
    folder = cache_folder() / _cache_key(sources, settings, vocabulary)
    if not _is_whole(folder):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):  # ranks and runs that start together build it once
                if not _is_whole(folder):
                    with atomic_folder(folder) as draft:
                        build(sources, settings, vocabulary, draft)
                        (draft / CHECKSUMS).write_text(_checksums(draft))
        except OSError as error:
            advice = "set PRESCIENT_CACHE to another folder"
            raise UserError(f"cannot cache tokens in {folder.parent} ({error.strerror}): {advice}") from error
    return _open(folder, settings, vocabulary)


def _find_sources(settings: CorpusSettings) -> dict[str, Source]:
    path, future = Path(settings.data).expanduser(), settings.future_data
    if settings.data == "demo":
        sources = demo_sources()
    elif settings.data == "wikitext-2":
        sources = wikitext.wikitext_2()
        if future is None and settings.future_share is None:
            future = "wikitext-103"
    elif path.is_dir():
        sources = folder_sources(path, settings.encoding)
    else:
        sources = {"train": file_source(path, settings.encoding)}
    if future == "wikitext-103":
        sources["future"] = wikitext.wikitext_103_subset()
    elif future is not None:
        sources["future"] = file_source(Path(future).expanduser(), settings.encoding)
    return sources


def _cache_key(sources: dict[str, Source], settings: CorpusSettings, vocabulary: Vocabulary | None) -> str:
    """From the texts' contents, so that a moved corpus is found and an edited one is read again."""
    texts = {name: source.fingerprint for name, source in sources.items()}
    options = asdict(settings) | {"data": None, "future_data": Path(settings.future_data or "").name}
    words = vocabulary and (vocabulary.words, asdict(vocabulary.tokenizer))
    return hashlib.sha256(json.dumps([CACHE_VERSION, texts, options, words]).encode()).hexdigest()[:24]


def _checksums(folder: Path) -> str:
    names = ("corpus.json", "vocab.txt", "counts.npy", *(f"{split}.npy" for split in SPLITS))
    return "".join(f"{checksum(folder / name)} {name}\n" for name in names)


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_text() == _checksums(folder)
    except (OSError, UnicodeError):
        return False


def _open(folder: Path, settings: CorpusSettings, vocabulary: Vocabulary | None) -> Corpus:
    facts, counts = read_json(folder / "corpus.json"), np.load(folder / "counts.npy")
    if vocabulary is None:
        vocabulary = Vocabulary(
            read_words(folder / "vocab.txt"), Tokenizer(**facts["tokenizer"]), counts.tolist()
        )
    # Copy-on-write, since torch warns of arrays that are read-only.
    tokens = {name: np.load(folder / f"{name}.npy", mmap_mode="c") for name in SPLITS}
    sizes = {name: len(tokens[name]) for name in ("train", "valid", "test")}
    if "future" not in facts["hashes"]:
        sizes["train"] += len(tokens["future"])
    is_wikitext_2 = sizes == wikitext.TOKENS and len(vocabulary) == wikitext.WORDS

    notes = [f"The future text is {facts['future_text']} ({len(tokens['future']):,} tokens)."]
    if "valid" not in facts["hashes"]:
        notes.append("The file's last tenth is set aside, half for validation and half for test.")
    if settings.tokenize == "auto" and settings.data != "demo" and not is_wikitext_2:
        kind, other = ("prose", "spaces") if facts["prose"] else ("already tokenised", "prose")
        notes.append(f"The text is read as {kind}; if it is not, pass --tokenize {other}.")
    notes.append(f"{facts['unknown']['valid'] / len(tokens['valid']):.1%} of validation tokens are {UNK}.")
    name = "Python's language reference" if settings.data == "demo" else Path(settings.data).absolute().name
    return Corpus(
        name="WikiText-2" if is_wikitext_2 else name,
        vocabulary=vocabulary,
        articles={name: np.array(offsets) for name, offsets in facts["articles"].items()},
        counts=counts,
        hashes=facts["hashes"],
        is_wikitext_2=is_wikitext_2,
        future_text=facts["future_text"],
        notes=notes,
        caveats=facts["caveats"],
        **tokens,
    )
