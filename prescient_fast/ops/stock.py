"""A stack of LSTM layers on torch's own operations, for any device."""

from prescient_fast.ops import reference
from prescient_fast.ops.precision import no_autocast
from prescient_fast.ops.stack import Sequences, Stack, StackResult, State


def stock_stack(sequences: Sequences, state: State | None, stack: Stack) -> StackResult:
    with no_autocast(sequences.x):
        return reference.lstm_stack(sequences, state, stack)
