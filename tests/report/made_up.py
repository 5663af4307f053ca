"""Runs whose true scores are known."""

import numpy as np

from prescient_fast.study.degeneration import MEASURES
from prescient_fast.study.results import SPLITS

ARTICLES, LENGTH = 40, 500
# A world in which the poster is right.
WORDS = {"h1": 300, "h2": 240, "h3": 270, "unigram": 900, "weighted-embedding": 700, "h2-untrained": 650}
WORDS |= {"h1-projected": 310, "h2-projected": 250, "h3-projected": 270, "embedding": 600}
BAGS = {"h1": 0.45, "h2": 0.5, "h3": 0.48, "constant": 0.27, "weighted-embedding": 0.3}
MODELS = {"base": 71.7, "fine-tuned": 69.5, "A": 69.2, "B-random": 66.6, "B-zeros": 66.7, "B": 65.6}


def measured(mean, random, noise=0.01, perplexity=True):
    """Articles differ much in difficulty, alike for every row, and a little by chance."""
    difficulty = np.random.default_rng(0).normal(0, 0.3 if perplexity else 0.02, ARTICLES)
    row = {"articles": {}}
    for split in SPLITS:
        means = (np.log(mean) if perplexity else mean) + difficulty + random.normal(0, noise, ARTICLES)
        row["articles"][split] = {"sums": (means * LENGTH).tolist(), "counts": [LENGTH] * ARTICLES}
        row[split] = float(np.exp(means.mean()) if perplexity else means.mean())
    return row


def made_up_run(seed=0, words=WORDS, bags=BAGS, models=MODELS, word="lobster", changed=0.05, wikitext=False):
    random = np.random.default_rng(seed + 1)
    guesses = [{"word": word, "probability": 0.4}, {"word": "the", "probability": 0.1}]
    trial = {"rate": 1e-4, "mix": 0.5, "future_weight": 0.1, "steps": 80, "valid": 70.0}
    curve = {"steps": [10, 20], "train": [6.0, 5.0], "held_out": [6.1, 5.4]}
    future_words = [
        {"source": source, "n": n, **measured(mean if source == "unigram" else mean * n**0.2, random)}
        for source, mean in words.items()
        for n in (1, 2)
    ]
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
        "future_words": future_words,
        "sampled_words": [],
        "future_bags": [
            {
                "source": source,
                "window": 3,
                **(row := measured(mean, random, perplexity=False)),
                "centred": row,
            }
            for source, mean in bags.items()
        ],
        "language_models": [
            {
                "model": name,
                **measured(mean, random),
                "changed": dict.fromkeys(SPLITS, changed),
                "trials": [trial],
            }
            for name, mean in models.items()
        ],
        "word_classes": [
            {
                "source": source,
                "n": 1,
                "group": group,
                "count": 5000,
                "correct": 100,
                "same_class": int(5e5 / mean),
            }
            for source, mean in words.items()
            for group in ("all", "name")
        ],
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
