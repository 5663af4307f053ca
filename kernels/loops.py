"""`range` for a kernel's loops whose bounds are known only when it runs."""

from typing import Any

import triton.language as tl
from triton import knobs


def _interpreted(*bounds: Any, **_: Any) -> range:
    """From NumPy 2.4 on, Triton 3.6's interpreter cannot itself turn a tensor into a bound."""
    return range(*(bound.handle.data.item() if isinstance(bound, tl.tensor) else bound for bound in bounds))


loop = _interpreted if knobs.runtime.interpret else tl.range
