"""`convert` and `revert` on modules whose `forward` another library has wrapped."""

import copy
import functools
import pickle
import warnings
from types import MethodType

import pytest
import torch
from torch import nn

from prescient_fast import LSTM, LSTMCell, convert, revert


def call_stored(module, *args):
    return module.stored(*args)


def in_an_attribute(module):  # the way of accelerate's hooks
    module.stored = module.forward
    module.forward = functools.update_wrapper(functools.partial(call_stored, module), module.stored)


def in_a_closure(module):
    module.forward = torch.enable_grad()(module.forward)


def in_a_partial(module):
    module.forward = functools.partial(module.forward, hx=None)


def in_a_default(module):
    module.forward = lambda x, forward=module.forward: forward(x)


def in_a_method(module):
    forward = module.forward
    module.forward = MethodType(lambda _, x: forward(x), module)


def in_an_object(module):
    class Wrapper:
        def __call__(self, x):
            return self.forward(x)

    wrapper = Wrapper()
    wrapper.forward, module.forward = module.forward, wrapper


def unwrapped_again(module):
    module.forward = module.forward


def twice(module):
    in_a_closure(module)
    in_an_attribute(module)


WRAPPERS = [in_an_attribute, in_a_closure, in_a_partial, in_a_default, in_a_method, in_an_object]


@pytest.mark.parametrize("wrap", [*WRAPPERS, unwrapped_again, twice])
@pytest.mark.parametrize("convert_first", [False, True])
@pytest.mark.parametrize(("stock", "ours"), [(nn.LSTM, LSTM), (nn.LSTMCell, LSTMCell)])
def test_a_stored_forward_follows_the_class(monkeypatch, stock, ours, convert_first, wrap):
    monkeypatch.setattr(ours, "forward", lambda self, input, hx=None: "ours")
    module, x = stock(3, 4), torch.randn(5, 3)
    expected = module(x)[0]
    wrap(convert(module) if convert_first else module)
    wrapper = vars(module)["forward"]
    assert convert(module)(x) == "ours"
    assert torch.equal(revert(module)(x)[0], expected)
    assert wrap is unwrapped_again or module.forward is wrapper


def test_the_forward_of_another_module_is_left_alone():
    module, other = nn.LSTM(3, 4), nn.LSTM(3, 4)
    module.forward = other.forward
    assert convert(module).forward == other.forward


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_wrapped_module_can_be_copied_and_reverted(duplicate):
    module, x = nn.LSTM(3, 4), torch.randn(5, 3)
    in_an_attribute(module)
    twin = revert(duplicate(convert(module)))
    assert torch.equal(twin(x)[0], module(x)[0])


def test_convert_warns_only_where_it_finds_nothing():
    with pytest.warns(UserWarning, match="no nn.LSTM or nn.LSTMCell in this GRU") as caught:
        convert(nn.GRU(3, 4))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        convert(convert(nn.Sequential(nn.LSTMCell(3, 4))))
        revert(nn.GRU(3, 4))
