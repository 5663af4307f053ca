"""Writes down some work's calls of torch and its launches as straight-line Python: a tape."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

Tape = Callable[..., Any]  # takes the groups of arguments
# What work may ask of a tensor. `__get__` reads any property, such as the shape.
_OF_LAYOUT = {
    *("__get__", "__len__", "data_ptr", "dim", "get_device", "is_contiguous", "is_floating_point", "is_neg"),
    *("numel", "size", "stride", "untyped_storage"),
}


class _Recording(threading.local):
    recorder: "Recorder | None" = None


recording = _Recording()


@contextmanager
def no_collecting() -> Iterator[None]:
    """What finalisers do would end up on a tape, and freeing a CUDA graph invalidates another's capture."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _Place(NamedTuple):
    variable: str  # of the tensor that was given or allocated
    offset: int  # in bytes
    view: str  # the expression, which is only worked out where torch needs it


class Recorder(TorchFunctionMode):
    """Run the work inside it, on its `groups`. It must launch through `Launcher`, and pass no addresses."""

    def __init__(self, groups: Sequence[Sequence[Any]]) -> None:
        super().__init__()
        self._places = WeakTensorKeyDictionary()
        self._constants: dict[str, Any] = {}
        self._lines: list[str] = []
        self._last_use: dict[str, int] = {}
        self._addressed: set[str] = set()
        self._complete, self._has_stream = True, False
        # Aliases tell apart the places of a tensor that was given twice.
        self.groups = [[t.detach() if isinstance(t, Tensor) else t for t in group] for group in groups]
        for number, group in enumerate(self.groups):
            names = [self._name(t) + "," if isinstance(t, Tensor) else "_," for t in group]
            self._lines.append(f"({''.join(names)}) = groups[{number}]")

    def __enter__(self) -> Self:
        recording.recorder = self
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        recording.recorder = None
        super().__exit__(*error)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        result = function(*arguments, **keywords)
        if recording.recorder is None:
            return result
        if not isinstance(result, Tensor):
            self._complete &= function.__name__ in _OF_LAYOUT
            return result
        source = arguments[0]
        if result is source and function.__name__ == "contiguous":
            return result
        call = self._call(function, arguments, keywords)
        if result in self._places:  # it was changed in place
            self._lines.append(call)
        elif source in self._places and result.untyped_storage() is source.untyped_storage():
            variable, offset, _ = self._places[source]
            self._places[result] = _Place(variable, offset + result.data_ptr() - source.data_ptr(), call)
        else:
            self._lines.append(f"{self._name(result)} = {call}")
        return result

    def launch(self, launcher: Any, grid: tuple[int, ...], arguments: Sequence[Any]) -> Any:
        recording.recorder = None  # what Triton asks of the tensors is no part of the work
        kernel = launcher(grid, *arguments)
        recording.recorder = self
        if kernel is None:  # it was interpreted
            self._complete = False
            return None
        if not self._has_stream:
            self._lines.append(f"stream = {self._text(launcher.current_stream)}()")
            self._has_stream = True
        self._text(kernel)  # the tape holds it, as Triton unloads a kernel that nothing does
        given = kernel.function, kernel.packed_metadata, None, None, None, *arguments, *launcher.constants
        texts = [*map(str, (*grid, 1, 1)[:3]), "stream", *[self._text(one, address=True) for one in given]]
        self._lines.append(f"{self._text(kernel.run)}({','.join(texts)})")
        return kernel

    def tape(self, results: Any) -> Tape | None:
        """None if the work read a tensor's values, or used one whose origin was not seen."""
        self._lines.append(f"return {self._text(results)}")
        lines = list(self._lines)
        for variable, line in self._last_use.items():
            lines[line] += f"; del {variable}"
        exec("\n ".join(["def tape(*groups):", *lines]), self._constants)
        return self._constants.pop("tape") if self._complete else None

    def _name(self, tensor: Tensor) -> str:
        variable = f"t{len(self._last_use)}"
        self._places[tensor], self._last_use[variable] = _Place(variable, 0, variable), len(self._lines)
        return variable

    def _call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> str:
        given = [*map(self._text, arguments), *[f"{key}={self._text(v)}" for key, v in keywords.items()]]
        return f"{self._text(function)}({','.join(given)})"

    def _text(self, value: Any, address: bool = False) -> str:
        """The expression for `value` in the line that is being written."""
        if value is None or type(value) is int:
            return repr(value)
        if isinstance(value, Tensor):
            if value not in self._places:
                self._complete = False
                return "None"
            variable, offset, view = self._places[value]
            self._last_use[variable] = len(self._lines)
            if address and variable not in self._addressed:
                self._addressed.add(variable)
                return f"(at_{variable} := {variable}.data_ptr()) + {offset}"
            return f"at_{variable} + {offset}" if address else view
        if type(value) in (tuple, list):
            items = "".join([self._text(item, address) + "," for item in value])
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if hasattr(value, "block_shape"):  # a descriptor for the copy engine
            others = {name: field for name, field in vars(value).items() if name != "base"}
            return self._call(partial(value.__class__, **others), [value.base], {})
        if isinstance(value, tuple):  # a named one, which is kept whole
            self._complete &= not any(isinstance(item, Tensor) for item in value)
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name
