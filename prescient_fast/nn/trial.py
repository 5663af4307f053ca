"""A copy of a user's model and inputs, which can be run again and again without touching the originals."""

import copy
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from prescient_fast.nn.convert import convert, revert

Results = tuple[list[Tensor], list[Tensor]]  # the floating outputs, and the gradients


class Trial:
    """`kind` is "stock", "converted" or "fp64"."""

    def __init__(self, model: nn.Module, inputs: Any, keywords: Any, kind: str) -> None:
        with _WithoutHistory():
            self.model, self.inputs, self.keywords = copy.deepcopy((model, inputs, keywords))
        self.kind, self.training = kind, model.training and torch.is_grad_enabled()
        (convert if kind == "converted" else revert)(self.model)
        if kind == "fp64":
            self.model.double()
        for module in self.model.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()  # a copy's lie apart, which would slow cuDNN
        given = [*self.model.parameters(), *_tensors((self.inputs, self.keywords))]
        self.leaves = [tensor for tensor in given if tensor.requires_grad]
        self.device = next((t.device for t in given if not t.is_cpu), torch.device("cpu"))
        self.attributes = [(vars(module), dict(vars(module))) for module in self.model.modules()]
        self.upstream = cache(_upstream)

    def run(self) -> Results:
        with self._prepared():
            return self._call()

    def seconds(self) -> float:
        wait = torch.get_device_module(self.device).synchronize
        with self._prepared():
            wait(self.device)
            start = time.perf_counter()
            self._call()
            wait(self.device)
            return time.perf_counter() - start

    def run_without_dropout(self) -> Results:
        """Each kind draws its masks in its own way. What else is random is the same for all."""
        with self._prepared(), restored_random_state():
            for module in self.model.eval().modules():
                if type(module).__module__.startswith("prescient_fast") and hasattr(module, "weight_dropout"):
                    vars(module)["weight_dropout"] = 0.0
                if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                    module.training, module.dropout = self.training, 0.0
            with _InFp64() if self.kind == "fp64" else nullcontext():
                outputs = _tensors(self.model(*self.inputs, **self.keywords))
            return self._with_gradients(outputs)

    def _call(self) -> Results:
        return self._with_gradients(_tensors(self.model(*self.inputs, **self.keywords)))

    def _with_gradients(self, outputs: list[Tensor]) -> Results:
        gradients: Any = []
        if self.training and self.leaves and (ends := [t for t in outputs if t.requires_grad]):
            upstream = [self.upstream(n, t.shape, t.dtype, t.device) for n, t in enumerate(ends)]
            gradients = torch.autograd.grad(ends, self.leaves, upstream, allow_unused=True)
        return [t.detach() for t in outputs], [t.to_dense() for t in gradients if t is not None]

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        for current, first in self.attributes:  # such as a hidden state that the model keeps between calls
            current.update(first)
        # `revert` cannot turn back a subclass of ours.
        backend = nullcontext() if self.kind == "converted" else environment("PRESCIENT_BACKEND", "torch")
        with backend, torch.set_grad_enabled(self.training):
            yield


@contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


@contextmanager
def restored_random_state() -> Iterator[None]:
    """torch's, Python's and NumPy's: teacher forcing, for one, often draws from the last two."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _tensors(nested: Any) -> list[Tensor]:
    """The floating tensors in containers, and in objects such as dataclasses and distributions."""
    opened = [x if isinstance(x, Tensor) else getattr(x, "__dict__", None) for x in tree_leaves(nested)]
    return [x for x in tree_leaves(opened) if isinstance(x, Tensor) and x.is_floating_point()]


def _upstream(seed: int, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The same in every dtype."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), device="cpu")
    return values.bfloat16().to(device, dtype)


class _WithoutHistory(TorchFunctionMode):
    """`deepcopy` refuses a tensor that has a history, such as a kept state or a normalised weight."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone().requires_grad_()
        return func(*args, **(kwargs or {}))


class _InFp64(TorchFunctionMode):
    """Widens whatever a model is given, keeps or makes in a narrower dtype."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def widened(nested: Any) -> Any:
            return tree_map_only(Tensor, lambda t: t.double() if t.is_floating_point() else t, nested)

        result = func(*widened(args), **widened(kwargs or {}))
        return widened(result) if isinstance(result, Tensor) else result
