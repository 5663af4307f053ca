"""Checkpoints laid out as other projects' are, and as old versions of torch wrote them."""

import io
import pickle
import struct
import sys
import types
import warnings
from collections import OrderedDict

import torch
from torch import nn


class RNNModel(nn.Module):
    """The layout of pytorch/examples and colorlessgreenRNNs."""

    def __init__(self, words, tied=False, rnn=nn.LSTM):
        super().__init__()
        self.encoder = nn.Embedding(words, 6 if tied else 5)
        self.rnn = rnn(self.encoder.embedding_dim, 6, 2)
        self.decoder = nn.Linear(6, words)
        if tied:
            self.decoder.weight = self.encoder.weight

    def forward(self, ids):
        return self.decoder(self.rnn(self.encoder(ids))[0])


class WeightDrop(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.module = lstm
        lstm.weight_hh_l0_raw = nn.Parameter(lstm.weight_hh_l0.detach().clone())
        nn.init.zeros_(lstm.weight_hh_l0[::2])  # as the last training step left it
        lstm.flatten_parameters = self.do_nothing  # so the pickle holds a bound method

    def do_nothing(self):
        pass

    def forward(self, x):
        lstm = self.module
        weights = [lstm.weight_ih_l0, lstm.weight_hh_l0_raw, lstm.bias_ih_l0, lstm.bias_hh_l0]
        zeros = x.new_zeros(1, 1, lstm.hidden_size)
        return torch.lstm(x[:, None], (zeros, zeros), weights, True, 1, 0.0, False, False, False)[0][:, 0]


class AWDModel(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.encoder = nn.Embedding(words, 4)
        self.rnns = nn.Sequential(*(WeightDrop(nn.LSTM(*sizes)) for sizes in [(4, 7), (7, 7), (7, 4)]))
        self.decoder = nn.Linear(7, words)
        self.decoder.weight = self.encoder.weight

    def forward(self, ids):
        return self.decoder(self.rnns(self.encoder(ids)))


class SplitCrossEntropyLoss(nn.Module):
    def __init__(self, splits):
        super().__init__()
        if splits:
            self.tail_vectors = nn.Parameter(torch.zeros(splits, 4))


def with_training_state(model, splits=0):
    optimiser = torch.optim.Adam.__new__(torch.optim.Adam)  # its constructor takes seconds to import
    optimiser.defaults, optimiser.param_groups = {}, [{"params": list(model.parameters())}]
    optimiser.state = {weight: {"exp_avg": torch.ones_like(weight)} for weight in model.parameters()}
    return [model, SplitCrossEntropyLoss(splits), optimiser]


def save_legacy(content, path):
    with warnings.catch_warnings(action="ignore"):
        torch.save(content, path, _use_new_zipfile_serialization=False)


def save_as_published(model, path, version):
    """As torch 0.3 or 0.4 saved a model from a GPU: dropped classes, source text and views of one storage."""
    backend = types.ModuleType("torch.nn.backends.thnn")
    exec("def _get_thnn_function_backend(): pass", vars(backend))
    parameters = list(model.parameters())
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    offsets = {id(p): sum(q.numel() for q in parameters[:n]) for n, p in enumerate(parameters)}
    described = set()

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing):
            if isinstance(thing, type) and issubclass(thing, nn.Module) and thing not in described:
                described.add(thing)
                return "module", thing, "/home/someone/model.py", "class Café(nn.Module):\n    import os\n"
            if isinstance(thing, slice):
                view = (f"view{thing.start}", thing.start, thing.stop - thing.start)
                return "storage", torch.FloatStorage, "0", "cuda:0", len(flat), view if thing.step else None

        def reducer_override(self, thing):
            if isinstance(thing, nn.Module):
                names = ("_parameters", "_buffers", "_modules")
                state = {name: OrderedDict(getattr(thing, name)) for name in names}
                return type(thing), (), state | {"_backend": Call(backend._get_thnn_function_backend)}
            if isinstance(thing, OrderedDict):
                return OrderedDict, ([list(item) for item in thing.items()],)
            if not isinstance(thing, nn.Parameter):
                return NotImplemented
            start, layout = offsets[id(thing)], (tuple(thing.shape), thing.stride())
            if version == "0.3":
                data = Call(torch._utils._rebuild_tensor, slice(start, start + thing.numel(), 1), 0, *layout)
                return nn.Parameter, (), (data, None, None, True, False)
            data = Call(torch._utils._rebuild_tensor_v2, slice(0, len(flat)), start, *layout, False, None)
            return nn.Parameter, (data, True)

    file = io.BytesIO()
    for header in (torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True}):
        pickle.dump(header, file, 2)
    sys.modules[backend.__name__] = backend
    try:
        Pickler(file, 2).dump(model)
    finally:
        del sys.modules[backend.__name__]
    pickle.dump(["0"], file, 2)
    path.write_bytes(file.getvalue() + struct.pack("<q", len(flat)) + flat.numpy().tobytes())


class Call:
    """Unpickling this calls `function`."""

    def __init__(self, function, *arguments):
        self.function, self.arguments = function, arguments

    def __reduce__(self):
        return self.function, self.arguments
