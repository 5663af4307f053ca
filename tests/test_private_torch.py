"""The private names of torch that we use. When one moves, the failure says what to do."""

import ast
import pkgutil
import re

import pytest
import torch
from torch import nn

from prescient_fast.gpu import constant_when_compiled
from tests.test_package import MODULES, imports_of

# What each name is for, and so what to look for in torch's source when it is gone.
PURPOSES = {
    "torch._C._TorchDispatchModeKey.PROXY": "names the mode of make_fx, whose trace cannot hold a kernel",
    "torch._C._get_dispatch_mode": "finds that mode: see torch.fx.experimental.proxy_tensor.get_proxy_mode",
    "torch._C._dynamo.eval_frame": "keeps the compiler out of a function: see _dynamo.eval_frame.skip_code",
    "torch._C._len_torch_dispatch_stack": "counts the modes at work: see _get_current_dispatch_mode",
    "torch._C._are_functorch_transforms_active": "tells vmap and grad: see torch.autograd.Function.apply",
    "torch._C._functorch.is_legacy_batchedtensor": "tells the gradients of is_grads_batched",
    "torch._C._is_any_autocast_enabled": "is a quick torch.is_autocast_enabled, which can replace it",
    "torch._C._nn.cross_entropy_loss": "is what F.cross_entropy calls, which can replace it",
    "torch._assert_async": "checks a tensor without waiting for the GPU; a plain check can replace it",
    "torch.autograd.forward_ad._current_level": "is 0 or more in forward mode: see forward_ad.unpack_dual",
    "torch.compiler._is_exporting_flag": "tells torch.export from torch.compile: see compiler.is_exporting",
    "torch.nn.modules.module._global_forward_hooks": "holds the hooks of register_module_forward_hook",
    "torch.nn.modules.module._global_forward_pre_hooks": "holds those of register_module_forward_pre_hook",
    "torch.Tensor._is_zerotensor": "tells a gradient of zeros that has no memory, as from torch.sgn",
    "torch.utils._python_dispatch.TorchDispatchMode": "watches the operations that torch runs",
    "torch.utils._pytree.tree_leaves": "lists the tensors in nested arguments",
    "torch.utils._pytree.tree_map_only": "maps the tensors in nested arguments",
}
LIST_OPERATIONS = ("add_", "addcdiv_", "addcmul_", "copy_", "div_", "lerp_", "mul", "mul_", "norm", "sqrt_")
PURPOSES |= {
    f"torch._foreach_{name}": "works on a list of tensors: see torch.optim.adam" for name in LIST_OPERATIONS
}
ATTRIBUTES = {
    "_flat_weights": "read the weights as nn.LSTM.forward now does",
    "_flat_weights_names": "name the weights as nn.LSTM._init_flat_weights now does",
    "_update_flat_weights": "refresh replaced weights as nn.LSTM.forward now does",
    "_parameters": "read the weights with getattr, which is slower",
    "_forward_hooks": "find hooks where nn.Module.register_forward_hook now keeps them",
    "_forward_pre_hooks": "find hooks where nn.Module.register_forward_pre_hook now keeps them",
}


def users_of(name):
    return ", ".join(module for module, path in MODULES.items() if name in path.read_text("utf-8"))


def test_every_private_name_in_the_source_is_listed():
    used = set()
    for path in MODULES.values():
        source = path.read_text("utf-8")
        if "torch" in source and "._" in source:
            attributes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
            used |= {*imports_of(path), *map(ast.unparse, attributes)}
    private = {name for name in used if re.fullmatch(r"torch(\.\w+)*\._[A-Za-z][\w.]*", name)}
    outermost = {name for name in private if not any(other.startswith(f"{name}.") for other in private)}
    assert outermost - PURPOSES.keys() == set(), "say in PURPOSES what the new name is for"


@pytest.mark.parametrize("name", PURPOSES)
def test_a_private_name_is_where_it_was(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        users = users_of(name.rpartition(".")[2])
        pytest.fail(f"{name} has moved. It {PURPOSES[name]}. Find what does that now, and use it in {users}.")


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_module_has_its_private_attribute(name):
    assert hasattr(nn.LSTM(1, 1), name), f"{name} has moved: in {users_of(name)}, {ATTRIBUTES[name]}."


def test_the_flat_weights_follow_the_parameters_in_their_order():
    lstm = nn.LSTM(1, 2, 2, bidirectional=True, proj_size=1)
    lstm._parameters["weight_hh_l0"] = nn.Parameter(torch.zeros(8, 1))
    lstm._update_flat_weights()
    advice = f"in {users_of('_flat_weights')}, {ATTRIBUTES['_flat_weights']}"
    assert list(map(id, lstm._flat_weights)) == list(map(id, lstm.parameters())), advice


def test_our_mark_is_the_one_that_assume_constant_result_sets():
    ours, theirs = constant_when_compiled(lambda: 0), torch.compiler.assume_constant_result(lambda: 0)
    assert vars(ours) == vars(theirs), "make constant_when_compiled set what assume_constant_result now sets"
