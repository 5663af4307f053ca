"""Runs whose true scores are known."""

import numpy as np

from prescient_fast.report.text_tables import MEASURES
from prescient_fast.study.results import SPLITS

ARTICLES, LENGTH = 40, 500
# A world in which the poster is right, and the model pre-caches.
WORDS = {"h1": 300, "h2": 240, "h3": 270, "unigram": 900, "weighted-embedding": 700, "h2-untrained": 650}
WORDS |= {"h1-projected": 310, "h2-projected": 250, "h3-projected": 270, "embedding": 600}
WORDS |= {"h2-myopic": 400, "h2-matched": 330}
SAMPLED = {"sampled": 280, "h2": 240}
BAGS = {"h1": 0.45, "h2": 0.5, "h3": 0.48, "constant": 0.27, "weighted-embedding": 0.3}
MODELS = {"base": 71.7, "fine-tuned": 69.5, "A": 69.2, "B-random": 66.6, "B-zeros": 66.7, "B": 65.6}
MODELS |= {"B-no-future": 66.5, "myopic": 100, "matched": 101}
ONCE = ("base", "myopic", "matched", "unigram", "constant", "sampled")  # the rows that repeats leave out


def measured(mean, random, perplexity=True):
    """Articles differ much in difficulty, alike for every row, and a little by chance."""
    difficulty = np.random.default_rng(0).normal(0, 0.3 if perplexity else 0.02, ARTICLES)
    row = {"articles": {}}
    for split in SPLITS:
        means = (np.log(mean) if perplexity else mean) + difficulty + random.normal(0, 0.003, ARTICLES)
        row["articles"][split] = {"sums": (means * LENGTH).tolist(), "counts": [LENGTH] * ARTICLES}
        row[split] = float(np.exp(means.mean()) if perplexity else means.mean())
    return row


def scored(random, words=WORDS, sampled=SAMPLED, bags=BAGS, models=MODELS, changed=0.05):
    trial = {"rate": 1e-4, "mix": 0.5, "future_weight": 0.1, "steps": 80, "valid": 70.0}
    tuned = {"changed": dict.fromkeys(SPLITS, changed), "trials": [trial]}
    return {
        "future_words": [
            {"source": source, "n": n, **measured(mean if source == "unigram" else mean * n**0.2, random)}
            for source, mean in words.items()
            for n in ((1,) if source.endswith(("-myopic", "-matched")) else (1, 2))
        ],
        "sampled_words": [
            {"source": name, "n": 1, **measured(mean, random)} for name, mean in sampled.items()
        ],
        "future_bags": [
            {"source": source, "window": 3, **(row := measured(mean, random, False)), "centred": row}
            for source, mean in bags.items()
        ],
        "language_models": [
            {"model": name, **measured(mean, random), **tuned} for name, mean in models.items()
        ],
        "word_classes": [
            {
                "source": source,
                "n": 1,
                "group": group,
                "count": 5000,
                "correct": 100,
                "same_class": 4e5 // mean,
            }
            for source, mean in words.items()
            for group in ("all", "name")
        ],
    }


def repeat(random, **world):
    return {
        section: [row for row in rows if row.get("source", row.get("model")) not in ONCE]
        for section, rows in scored(random, **world).items()
    }


def made_up_run(seed=0, repeats=2, word="lobster", wikitext=False, **world):
    random = np.random.default_rng(seed + 1)
    guesses = [{"word": word, "probability": 0.4}, {"word": "the", "probability": 0.1}]
    curve = {"steps": [10, 20], "train": [6.0, 5.0], "held_out": [6.1, 5.4]}
    return {
        "seed": seed,
        "settings": {"seed": seed, "base": None, "model": {"hidden_sizes": [8, 4]}, "corpus": {"data": word}},
        "versions": {"torch": "2.13.0"},
        "device": "cpu",
        "corpus": {
            "name": word,
            "is_wikitext_2": wikitext,
            "future_text": word,
            "vocabulary": 1000,
            "tokens": dict.fromkeys(("train", "valid", "test", "future"), ARTICLES * LENGTH),
            "hashes": {"train": "ab" * 32},
        },
        **scored(random, **world),
        "repeats": [repeat(random, **world) for _ in range(repeats)],
        "caveats": [],
        "seconds": {"base": 12.5, "probes": 31.25},
        "curves": [{"name": "base", "kind": "model", **curve}, {"name": "h2 +1", "kind": "word", **curve}],
        "examples": [
            {
                "reason": "changed",
                "context": [word, "is"],
                "actual": [word, "the"],
                "next_word": {"base": guesses, "A": guesses, "B": guesses},
                "future": guesses,
            }
        ],
        "generation": [
            {
                "model": model,
                "decoding": "greedy",
                "prompts": 8,
                "measures": dict.fromkeys(MEASURES, measure),
                "samples": [[word, word]],
            }
            for model, measure in [("fine-tuned", 0.25), ("A", 0.5)]
        ],
    }


def probed_run(layers=("block 0", "block 1", "final norm")):
    """Another kind of model, of which only Tables 1 and 2 were made."""
    words = dict(zip(layers, (300, 240, 270), strict=True)) | {"unigram": 900, "embedding": 600}
    bags = dict(zip(layers, (0.45, 0.5, 0.48), strict=True)) | {"constant": 0.27}
    run = made_up_run(words=words, bags=bags, sampled={}, models={})
    for key in ("language_models", "sampled_words", "curves", "examples", "generation"):
        del run[key]
    run["corpus"]["tokens"] = {"train": 9000, "test": 1000}
    return run | {"settings": {"steps": 80}, "model": {"name": "a transformer", "layers": list(layers)}}
