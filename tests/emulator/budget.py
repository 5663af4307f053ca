"""Counts what a call costs the host: its launches, and its calls into torch."""

import contextlib
import dataclasses

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_WITHOUT_A_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize_", "set_"),
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "record_stream"),
}


@dataclasses.dataclass
class Count:
    launched: list[str] = dataclasses.field(default_factory=list)
    called: list[str] = dataclasses.field(default_factory=list)

    @property
    def launches(self):
        """Triton's launches, and torch's calls that would launch a kernel or a copy, each taken as one."""
        return len(self.launched)

    @property
    def calls(self):
        """All of torch's calls, views and allocations included."""
        return len(self.called)


@contextlib.contextmanager
def counted(gpu):
    """Yields a `Count`, which names everything in order. Warm up first, to count the steady state."""
    count = Count()
    gpu.counts.append(count)
    try:
        with _Counting(count):
            yield count
    finally:
        gpu.counts.pop()


class _Counting(TorchDispatchMode):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        if operator.namespace == "prescient":  # what counts is what our own operators do inside
            self.count.called.append(name)
            with self:
                return operator.redispatch(_CPU, *args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
            with self:  # with autograd out of the way, such as `to` and `reshape` arrive whole
                return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = operator(*args, **kwargs)
        self.count.called.append(name)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        idle = bool(tensors) and all(tensor.numel() == 0 for tensor in tensors)
        if not (
            idle or operator.is_view or torch.Tag.inplace_view in operator.tags or name in _WITHOUT_A_KERNEL
        ):
            self.count.launched.append(name)
        return result
