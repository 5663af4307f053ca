"""The schema of results.json.

Sources that probes read, for a model of three layers:

    h1 h2 h3               the layers' outputs            unigram              word frequencies (words only)
    c1 c2 c3               their cell states              constant             one vector (bags only)
    h1-projected ...       outputs cut to one width       embedding            the last word's embedding
    h1-untrained ...       an untrained LSTM's outputs    weighted-embedding   of the context (Arora et al.)

Another kind of model has its own names in place of h1, h2 and h3, which `Run.model` lists. h1-myopic and
h1-matched are the layers of the models `myopic` and `matched`.

Models are those of `CONTROLS`, and any that a user adds. `myopic` is the base trained with h and c detached
between steps, and `matched` is an earlier checkpoint of the base with about its perplexity.
"""

from typing import Any, Literal, NotRequired, TypedDict

FORMAT = 1

Split = Literal["valid", "test"]
SPLITS: tuple[Split, ...] = ("valid", "test")

# What each model must beat for its gain to be the future loss's doing. The first is the poster's control.
B_CONTROLS = ("B-random", "B-no-future", "B-zeros", "B-untrained", "B-shuffled")
CONTROLS = {
    "fine-tuned": ("base",),
    "A": ("fine-tuned",),
    "A-bag": ("fine-tuned",),
    "A-scratch": ("base",),
    "B": B_CONTROLS,
    "B-bag": B_CONTROLS,
    "myopic": ("base",),
}


class BySplit(TypedDict):
    valid: float
    test: float


class ArticleSums(TypedDict):
    """One entry per article, or run of articles if there are many, alike in every row and seed."""

    sums: list[float]  # of the tokens' losses in nats, or of their cosines
    counts: list[int]  # may be zero


class Measured(BySplit):
    """`valid` and `test` are exp(sum / count) for losses, and sum / count for cosines."""

    articles: dict[Split, ArticleSums]


class FutureWordsRow(Measured):
    source: str
    n: int  # +1 is the word after the next


class FutureBagRow(Measured):
    source: str
    window: int
    centred: Measured  # the cosine once the mean direction is removed from both sides; 0 for `constant`


class Trial(TypedDict):
    """One setting tried for a Table 3 model, at the length that was best on validation."""

    rate: float
    mix: float  # the share of each batch that is training text, not future text
    future_weight: float  # λ
    steps: int
    valid: float  # perplexity by the quick batched reading


class LanguageModelRow(Measured):
    model: str
    changed: BySplit  # the share of tokens at which its first choice is not the base model's
    trials: list[Trial]  # best first; none for base, and one for A-scratch, which takes A's λ
    controls: NotRequired[list[str]]  # the rows that it must beat, if `CONTROLS` does not name them
    description: NotRequired[str]  # of a user's variant, in a sentence


class WordClassRow(TypedDict):
    """How often a source's first choice at +n is right, on validation, for one group of words."""

    source: str  # a source above, or `sampled`, which covers fewer positions
    n: int
    group: str  # the class of the word at +n, or the context that it is predicted from
    count: int
    correct: int  # the very word
    same_class: int  # a word of its class


class Curve(TypedDict):
    name: str  # a model (its chosen trial), or a probe such as "h2 +1" or "h2 window 3"
    kind: Literal["model", "word", "bag"]
    steps: list[int]
    train: list[float]  # mean loss since the point before: nats of next word or +n word, or 1 − cosine
    held_out: list[float]  # the same on validation for models, and on the early-stopping text for probes
    start: NotRequired[float]  # the held-out loss at step 0, of a model that starts from the base


class Guess(TypedDict):
    word: str
    probability: float


class Example(TypedDict):
    """A context from the validation split."""

    reason: Literal["poster", "changed"]  # changed: where B differs most from B-random
    context: list[str]
    actual: list[str]  # the next word and the one after
    next_word: dict[str, list[Guess]]  # the top 5 of base, A and B
    future: list[Guess]  # the top 10 of the base's +1 probe


class GenerationRow(TypedDict):
    model: str  # or `text`, the true continuations
    decoding: Literal["greedy", "sampled", "text"]
    prompts: int
    measures: dict[str, float]  # see study/degeneration.py
    samples: list[list[str]]  # the first few [prompt, continuation]


class CorpusFacts(TypedDict):
    name: str
    is_wikitext_2: bool
    future_text: str  # what it was, in words
    vocabulary: int
    tokens: dict[str, int]  # train, valid, test, future
    hashes: dict[str, str]


class ModelFacts(TypedDict):
    name: str
    layers: list[str]  # the sources that are its layers, from first to last


class Scored(TypedDict, total=False):
    """The rows of one training. A section that was not run is left out or empty."""

    future_words: list[FutureWordsRow]
    # The same sources on a subset of positions, beside `sampled`: the base model's own +n distribution,
    # found by sampling the words between. Compare `sampled` with these rows only.
    sampled_words: list[FutureWordsRow]
    future_bags: list[FutureBagRow]
    language_models: list[LanguageModelRow]
    word_classes: list[WordClassRow]


class Run(Scored):
    """Everything that one seed found. Its own rows are those of the models that were saved."""

    seed: int
    settings: dict[str, Any]  # as in a TOML file: plain values, and one level of tables
    versions: dict[str, str]
    device: str
    corpus: CorpusFacts
    model: NotRequired[ModelFacts]  # a model that was only probed; else an LSTM with layers h1, h2, ...
    # Probes and Table 3's models trained again on the same base, with other random numbers. Each entry
    # holds only the rows that were trained again, and rows that are compared share its batches.
    repeats: NotRequired[list[Scored]]
    caveats: NotRequired[list[str]]  # whole sentences, which every table carries
    seconds: NotRequired[dict[str, float]]  # by stage, in the order run
    curves: NotRequired[list[Curve]]
    examples: NotRequired[list[Example]]
    generation: NotRequired[list[GenerationRow]]


class Mean(BySplit):
    """Means over seeds."""

    interval: NotRequired[dict[Split, list[float]]]  # 95%, [low, high], given two seeds or more


class MeanFutureWords(Mean):
    source: str
    n: int


class MeanFutureBag(Mean):
    source: str
    window: int


class MeanLanguageModel(Mean):
    model: str


class Results(TypedDict):
    """results.json: the three tables, and the one or more runs behind them."""

    format: int
    caveats: NotRequired[list[str]]  # of all runs
    future_words: list[MeanFutureWords]
    future_bags: list[MeanFutureBag]
    language_models: list[MeanLanguageModel]
    runs: list[Run]
