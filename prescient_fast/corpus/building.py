"""From texts to a vocabulary and four arrays of token ids."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from prescient_fast.corpus.articles import find_articles, hold_back, split_in_three
from prescient_fast.corpus.overlap import check_overlap
from prescient_fast.corpus.settings import MAX_VOCABULARY, CorpusSettings
from prescient_fast.corpus.source import Source
from prescient_fast.corpus.token_file import Part, Span, TokenFile
from prescient_fast.corpus.tokenizer import EOS, UNK, Tokenizer, looks_like_prose
from prescient_fast.corpus.vocabulary import Vocabulary, write_words
from prescient_fast.errors import UserError
from prescient_fast.files import write_json

DEFAULT_FUTURE_SHARE = 0.1
DEFAULT_MAX_OVERLAP = 0.1
SAMPLE = 200_000  # characters that tell prose from tokenised text
FEWEST_TOKENS = 20  # in each split


def build(
    sources: dict[str, Source], settings: CorpusSettings, vocabulary: Vocabulary | None, folder: Path
) -> None:
    """Fill `folder` with `train.npy` and the other splits, `counts.npy`, `vocab.txt` and `corpus.json`."""
    prose = _is_prose(sources["train"], settings)
    texts = {
        name: _read(source, prose, settings, vocabulary, folder / name)
        for name, source in sources.items()
        if name != "future"
    }
    if "valid" in texts:
        parts = {name: _part(text, (0, text.length), name) for name, text in texts.items()}
    else:
        spans = split_in_three(texts["train"])
        parts = {name: _part(texts["train"], span, name) for name, span in spans.items()}
    held_back = "" if vocabulary else ", held back"  # a model that came with its vocabulary may have seen it
    vocabulary = vocabulary or _choose_words(parts["train"], prose, settings)

    if source := sources.get("future"):
        text = _read(source, _is_prose(source, settings), settings, vocabulary, folder / "future")
        texts["future"] = text
        parts["future"], future_text = _part(text, (0, text.length), "future"), Path(source.name).name
    else:
        text, articles = parts["train"]
        kept, held = hold_back(articles, settings.future_share or DEFAULT_FUTURE_SHARE)
        parts["train"], parts["future"] = Part(text, kept), Part(text, held)
        future_text = f"{len(held)} of the training text's {len(articles)} articles or passages{held_back}"
    caveats = check_overlap(
        parts, DEFAULT_MAX_OVERLAP if settings.max_overlap is None else settings.max_overlap
    )

    counts = {name: _write_tokens(part, vocabulary, folder / f"{name}.npy") for name, part in parts.items()}
    np.save(folder / "counts.npy", counts["train"])
    write_words(folder / "vocab.txt", vocabulary.words)
    unk = vocabulary.unk
    facts = {
        "tokenizer": asdict(vocabulary.tokenizer),
        "prose": prose,
        "caveats": caveats,
        "future_text": future_text,
        "unknown": {name: 0 if unk is None else int(counted[unk]) for name, counted in counts.items()},
        "hashes": {name: text.sha256 for name, text in texts.items()},
        "articles": {name: _offsets(part.articles) for name, part in parts.items()},
    }
    for text in texts.values():
        text.path.unlink()
    write_json(folder / "corpus.json", facts)


def _is_prose(source: Source, settings: CorpusSettings) -> bool:
    if settings.tokenize != "auto":
        return settings.tokenize == "prose"
    sample = ""
    for block in source.blocks():
        if len(sample := sample + block) >= SAMPLE:
            break
    return looks_like_prose(sample)


def _read(
    source: Source, prose: bool, settings: CorpusSettings, vocabulary: Vocabulary | None, path: Path
) -> TokenFile:
    tokenizer = vocabulary.tokenizer if vocabulary else Tokenizer("prose", settings.lowercase)
    if not prose and (vocabulary is None or tokenizer.mode == "tokenised"):
        tokenizer = replace(tokenizer, mode="spaces")
    return TokenFile(source, partial(tokenizer.split, known=vocabulary.ids if vocabulary else ()), path)


def _part(text: TokenFile, span: Span, name: str) -> Part:
    if (length := span[1] - span[0]) < FEWEST_TOKENS:
        raise UserError(
            f"{text.name} is too short: it gives {length} {name} tokens, and {FEWEST_TOKENS} are needed"
        )
    return Part(text, find_articles(text, span))


def _choose_words(train: Part, prose: bool, settings: CorpusSettings) -> Vocabulary:
    """The training text's words, commonest first. Validation and test have no say."""
    counts = train.text.counts(train.articles)
    order = np.argsort(-counts, kind="stable")
    # Prose has no <unk> of its own, and a model learns one from the words that are seen once.
    common = order[counts[order] >= (settings.min_count or (2 if prose else 1))]
    words = [word for word in map(train.text.words.__getitem__, common.tolist()) if word not in (EOS, UNK)]
    words = [EOS, UNK, *words][: settings.max_vocabulary]
    if len(words) > MAX_VOCABULARY:
        raise UserError(
            f"{len(words):,} words are past the limit of {MAX_VOCABULARY:,}: set --max-vocabulary"
        )
    if len(words) == 2:
        raise UserError(f"no word of {train.text.name} is common enough: lower --min-count")
    if prose or settings.tokenize == "spaces":
        return Vocabulary(words, Tokenizer("prose" if prose else "spaces", settings.lowercase))
    return Vocabulary(words, Tokenizer.for_words(train.text.words))


def _write_tokens(part: Part, vocabulary: Vocabulary, path: Path) -> np.ndarray:
    """Write a part under the vocabulary's ids, and count them."""
    ids = np.array(vocabulary.encode(part.text.words), "<i4")
    counts = np.zeros(len(vocabulary), np.int64)
    with path.open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": (_offsets(part.articles)[-1],)}
        np.lib.format.write_array_header_1_0(file, header)
        for tokens in part.text.strides(part.articles):
            tokens = ids[tokens]
            file.write(tokens.tobytes())
            np.add.at(counts, tokens, 1)
    return counts


def _offsets(articles: list[Span]) -> list[int]:
    return np.cumsum([0, *(stop - start for start, stop in articles)]).tolist()
