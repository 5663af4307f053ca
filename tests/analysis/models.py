"""Tiny models, and what stock PyTorch makes of them in fp64, one sequence at a time."""

import copy
import math
import random

import torch
import torch.nn.functional as F
from torch import nn

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import FutureConfig, ModelConfig, PredictorConfig
from prescient_fast.model.language_model import LanguageModel

WORDS = [
    "The",
    "<unk>",
    "<eos>",
    "cat",
    "dog",
    "sat",
    "ran",
    "well",
    "known",
    "@-@",
    "'s",
    ".",
    ",",
    "=",
    '"',
]
PLUS_ONE, PLUS_THREE = FutureConfig("word", 1, 2, 9), FutureConfig("word", 3, 1, 9)
HEADS = {
    "base": {},
    "A": {"futures": (PLUS_ONE, FutureConfig("bag", 3, 2, 9), PLUS_THREE), "tied": False},
    "B": {"futures": (PLUS_ONE,), "predictor": PredictorConfig(hidden_size=7)},
}


def tiny_model(kind="base"):
    """Its weights are large enough that every word of the context matters."""
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(6, (11, 10, 6), **HEADS[kind]), Vocabulary(WORDS))
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model.eval()


def random_lines(lengths):
    choose = random.Random(0).choices
    return [" ".join(choose(WORDS[3:], k=length)) for length in lengths]


def ids_of(lines):
    return [WORDS.index(word) for line in lines for word in (*line.split(), "<eos>")]


def stock_copy(lstm, dtype=torch.float64):
    options = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "bidirectional", "proj_size")
    stock = nn.LSTM(**{name: getattr(lstm, name) for name in options}, dtype=dtype)
    stock.load_state_dict(lstm.state_dict())
    return stock.requires_grad_(False)


def stock_outputs(model, ids, dtype=torch.float64, device="cpu"):
    """Each layer's outputs after `<eos>`, and then after each of `ids`."""
    outputs = [model.embedding.detach().to(device, dtype)[[WORDS.index("<eos>"), *ids]]]
    for layer in model.layers:
        outputs.append(stock_copy(layer, dtype).to(device)(outputs[-1])[0])
    return outputs[1:]


@torch.no_grad()
def stock_bits(model, ids):
    """For n = 0 and each +n module, −log2 of every word's probability at those same positions."""
    model, outputs = copy.deepcopy(model).to("cpu", torch.float64), stock_outputs(model, ids)
    features, vectors = model.read_out(outputs, outputs[-1])
    heads = {0: (features, model.output_bias)}
    for future, module, vector in zip(model.config.futures, model.futures, vectors, strict=True):
        if future.kind == "word":
            heads[future.distance] = vector, module.bias
    return {
        n: F.linear(x, model.output_weight, bias).log_softmax(1) / -math.log(2)
        for n, (x, bias) in heads.items()
    }


def stock_steps(lstm, x, silent=()):
    """A single layer's equations, written out: every kind of state, as (steps, hidden)."""
    w_input, w_recurrent, *biases = (weight.detach().to("cpu", torch.float64) for weight in lstm.parameters())
    h = c = torch.zeros(lstm.hidden_size, dtype=torch.float64)
    alive, steps = torch.ones_like(h).index_fill(0, torch.tensor(silent, dtype=torch.int64), 0), []
    for row in x:
        i, f, g, o = (w_input @ row + w_recurrent @ h + sum(biases)).chunk(4)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        c = (f * c + i * g) * alive
        h = o * c.tanh()
        steps.append(torch.stack([h, c, i, f, g, o]))
    return dict(zip("hcifgo", torch.stack(steps, 1), strict=True))
