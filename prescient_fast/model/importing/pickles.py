"""Reading a pickle as inert data. No name in it is imported, and nothing that it names is called."""

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple


class Storage(NamedTuple):
    """A tensor's numbers, which torch keeps outside the pickle."""

    kind: str  # such as "FloatStorage"
    key: str
    offset: int  # torch 0.3 saved an LSTM's weights as views of one storage


class Record:
    """Stands for any object, or any call, in a pickle: it only notes what it is given."""

    name = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.entries = arguments, {}
        if cls.name == "OrderedDict" and arguments:  # as Python 2 pickled them
            record.entries.update(arguments[0])
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.entries.update(enumerate(values, len(self.entries)))


class InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, str]) -> None:
        """The kind of every storage that the pickle mentions is added to `storages`."""
        super().__init__(file, encoding="latin-1")  # Python 2's strings, source text among them, are bytes
        self.storages = storages

    def find_class(self, module: str, name: str) -> type[Record]:
        return type("Record", (Record,), {"name": name})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # a class, beside its source text
            return saved[1]
        _, kind, key, _device, _size, *view = saved
        self.storages[key] = kind.name
        return Storage(kind.name, key, view[0][1] if view and view[0] else 0)


class SavedTensor(NamedTuple):
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def named_tensors(
    node: Any, prefix: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, SavedTensor]]:
    """Every tensor in a pickle's modules, dicts and lists, named as a state dict would name it."""
    seen = set() if seen is None else seen
    if tensor := _tensor(node):
        yield prefix.removesuffix("."), tensor
    elif id(node) not in seen:
        seen.add(id(node))
        for key, child in _children(node):
            if isinstance(key, str | int):
                yield from named_tensors(child, f"{prefix}{key}.", seen)


def _tensor(node: Any) -> SavedTensor | None:
    """In every torch, a tensor is (storage, offset, shape, strides, ...) and a parameter (tensor, ...)."""
    fields = (node.arguments or node.state) if isinstance(node, Record) else None
    if not (isinstance(fields, tuple) and fields):
        return None
    return SavedTensor(*fields[:4]) if isinstance(fields[0], Storage) else _tensor(fields[0])


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict):
        return node.items()
    if isinstance(node, list | tuple):
        return enumerate(node)
    if not isinstance(node, Record):
        return ()
    if isinstance(node.state, dict) and "_modules" in node.state:
        parts = (node.state.get(name) for name in ("_parameters", "_buffers", "_modules"))
        return [
            item
            for part in parts
            for item in (part.entries if isinstance(part, Record) else part or {}).items()
        ]
    return node.entries.items()
