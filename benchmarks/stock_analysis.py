"""Scoring, extraction and generation as an expert would write them with stock modules.

Lines are batched by length, only real tokens reach the output layer, copies to the host go through
pinned memory, and a decoding step is replayed from a CUDA graph. The text must be tokenised already.
"""

import math
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from prescient_fast.gpu import aligned
from prescient_fast.ops.precision import fit
from prescient_fast.ops.replay import replayable

ON_GPU = torch.cuda.is_available()  # not from the harness, whose imports would slow the script
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
SLOTS = 32768 if ON_GPU else 4096  # steps × lines in a batch
FEWEST_LINES = 64  # so that long texts are read side by side too
HEAD_ROWS = 8192 if ON_GPU else 160  # the fastest of 32 to 1,024


class StockModel:
    """A tied base model's weights. `padded` adds units and words that stay at zero."""

    def __init__(self, model, dtype, padded=False, compiled=False):
        self.vocabulary, self.sizes = model.vocabulary, model.config.hidden_sizes
        size = aligned if padded else int
        words, width = size(len(model.vocabulary)), size(model.config.embedding_size)
        self.embedding = fit(model.embedding.detach(), (words, width), dtype)
        self.bias = F.pad(model.output_bias.detach(), (0, words - len(model.vocabulary)), value=-1e4).to(
            dtype
        )
        self.layers = []
        for layer in model.layers:
            stock = nn.LSTM(size(layer.input_size), size(layer.hidden_size), device=DEVICE, dtype=dtype)
            for mine, theirs in zip(
                stock.requires_grad_(False).parameters(), layer.parameters(), strict=True
            ):
                gates = mine.unflatten(0, (4, -1))
                gates.copy_(fit(theirs.detach().unflatten(0, (4, -1)), gates.shape, dtype))
            self.layers.append(stock)
        self.losses = torch.compile(self._losses, dynamic=True) if compiled else self._losses

    def score_lines(self, lines):
        ids, lengths = self._encode(lines)
        nats = torch.empty(len(ids), device=DEVICE, dtype=torch.float64)
        for tokens, places, rows in self._batches(ids, lengths):
            x = self._outputs(tokens[:-1], [None] * len(self.layers))[-1]
            nats[rows] = self._chunked_losses(x.flatten(0, 1)[places], tokens[1:].flatten()[places])
        return nats.cpu().numpy() / math.log(2)

    def score_text(self, lines):
        ids = torch.from_numpy(np.append(self.vocabulary.eos, self._encode(lines)[0])).to(DEVICE)
        state, nats = [None] * len(self.layers), []
        for tokens, targets in zip(ids[:-1].split(SLOTS), ids[1:].split(SLOTS), strict=True):
            nats.append(self._chunked_losses(self._outputs(tokens[:, None], state)[-1][:, 0], targets))
        return torch.cat(nats).cpu().numpy() / math.log(2)

    def extract(self, lines):
        """Every layer's outputs, in fp32, in the text's order. torch's allocator keeps the pinned memory."""
        ids, lengths = self._encode(lines)
        tables = [torch.empty(len(ids), size, device=DEVICE) for size in self.sizes]
        for tokens, places, rows in self._batches(ids, lengths):
            for table, output in zip(tables, self._outputs(tokens, [None] * len(self.layers)), strict=True):
                table[rows] = output[1:].flatten(0, 1)[places, : table.shape[1]].float()
        if ON_GPU:
            tables = [torch.empty(table.shape, pin_memory=True).copy_(table) for table in tables]
        return [table.numpy() for table in tables]

    def generate(self, prompt, samples, length, top_p):
        ids = torch.tensor(self.vocabulary.encode(["<eos>", *prompt.split()]), device=DEVICE)
        state = [None] * len(self.layers)
        self._outputs(ids[:-1, None], state)
        state = [[part[0].repeat(samples, 1) for part in pair] for pair in state]
        word, drawn = ids[-1:].repeat(samples), []

        def step():
            x = self.embedding[word]
            for layer, (h, c) in zip(self.layers, state, strict=True):
                x, cell = torch.lstm_cell(x, (h, c), *layer.parameters())
                h.copy_(x)
                c.copy_(cell)
            p, words = F.linear(x, self.embedding, self.bias).float().softmax(1), None
            if top_p < 1:
                p, words = p.sort(descending=True)
                p *= p.cumsum(1) - p < top_p
            mass = p.cumsum(1)
            chosen = torch.searchsorted(mass, torch.rand_like(mass[:, :1]) * mass[:, -1:])
            word.copy_((chosen if words is None else words.gather(1, chosen))[:, 0])

        replay = replayable(step, [word, *chain(*state)])
        for _ in range(length):
            replay()
            drawn.append(word.clone())
        return [" ".join(self.vocabulary.decode(row)) for row in torch.stack(drawn, 1).tolist()]

    def _encode(self, lines):
        words = [[*line.split(), "<eos>"] for line in lines]
        return np.array(self.vocabulary.encode(chain(*words))), np.array(list(map(len, words)))

    def _batches(self, ids, lengths):
        """Tokens after an `<eos>`, the real ones' places among those that follow it, and their rows."""
        starts, order = lengths.cumsum() - lengths, np.argsort(-lengths, kind="stable")
        while len(order):
            longest = lengths[order[0]]
            chosen, order = np.split(order, [max(SLOTS // longest, FEWEST_LINES)])
            steps = np.arange(longest)[:, None]
            rows, real = starts[chosen] + steps, steps < lengths[chosen]
            tokens = np.vstack([np.full(len(chosen), self.vocabulary.eos), ids.take(rows, mode="clip")])
            arrays = tokens, np.flatnonzero(real), rows[real]
            yield [torch.from_numpy(array).to(DEVICE, non_blocking=True) for array in arrays]

    def _outputs(self, tokens, state):
        outputs = [self.embedding[tokens]]
        for index, layer in enumerate(self.layers):
            output, state[index] = layer(outputs[-1], state[index])
            outputs.append(output)
        return outputs[1:]

    def _chunked_losses(self, x, targets):
        """Into one array: small results kept between the chunks would stop their memory from being reused."""
        nats = torch.empty(len(x), device=DEVICE, dtype=torch.float64)
        for out, *chunk in zip(*(tensor.split(HEAD_ROWS) for tensor in (nats, x, targets)), strict=True):
            out.copy_(self.losses(*chunk))
        return nats

    def _losses(self, x, targets):
        logits = F.linear(x, self.embedding, self.bias)
        return F.cross_entropy(
            logits.to(torch.promote_types(x.dtype, torch.float32)), targets, reduction="none"
        )
