"""A careful script for minimal pairs and reading-time corpora, in pandas and stock PyTorch.

python -m benchmarks.stock_analysis_script pairs|corpus MODEL TABLE OUT
"""

import sys

import numpy as np
import pandas as pd
import torch

from benchmarks.stock_analysis import DEVICE, ON_GPU, StockModel
from prescient_fast import load


def pairs(stock, table):
    lines = [*table.sentence_good, *table.sentence_bad]
    lengths = np.array([line.count(" ") + 2 for line in lines])
    good, bad = np.add.reduceat(stock.score_lines(lines), lengths.cumsum() - lengths).reshape(2, -1)
    return table.assign(good=good, bad=bad, correct=good < bad)


def corpus(stock, table):
    """Each word is one token, and a story's rows are together."""
    stories = table.groupby("story", sort=False).word
    bits = stock.score_lines(list(stories.agg(" ".join)))
    return table.assign(surprisal=np.delete(bits, (stories.size().to_numpy() + 1).cumsum() - 1))


if __name__ == "__main__":
    job, folder, table, out = sys.argv[1:]
    torch.backends.cudnn.rnn.fp32_precision = "ieee"
    stock = StockModel(load(folder, DEVICE), torch.float32, padded=ON_GPU)
    scores = {"pairs": pairs, "corpus": corpus}[job](stock, pd.read_csv(table, keep_default_na=False))
    scores.to_csv(out, sep="\t", index=False, float_format="%.4f")
