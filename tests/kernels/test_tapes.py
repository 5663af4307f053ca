"""A call that is played from its tape must launch and give exactly what the call itself does."""

import contextlib
import functools
import itertools

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import prescient_fast
from prescient_fast.gpu import KNOWN
from prescient_fast.ops.precision import split_fp32, strict_fp32
from prescient_fast.tapes import player
from prescient_fast.tapes.recorder import Recorder
from tests.emulator import emulated_gpu
from tests.kernels.test_recurrences import FAMILIES

BF16, FP32 = torch.bfloat16, torch.float32
H100, RTX = KNOWN["H100"], KNOWN["RTX 3090"]
pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


@pytest.fixture
def played(monkeypatch):
    """Lists one entry each time that one is played."""
    plays, make = [], Recorder.tape

    def counting(recorder, results):
        tape = make(recorder, results)
        assert tape is not None
        return lambda *arguments: plays.append(tape) or tape(*arguments)

    monkeypatch.setattr(Recorder, "tape", counting)
    return plays


def assert_played_alike(gpu, call, played, count):
    """`call` draws its own tensors, so a tape that kept any from its recording would give other results."""

    def run(seed):
        torch.manual_seed(seed)
        with emulated_gpu(gpu) as emulated:
            results = call()
        return results, [(launch.kernel, launch.grid) for launch in emulated.launches]

    expected, launches = run(0)
    assert launches and not played
    for seed in (1, 2, 3):
        run(seed)
    played.clear()
    results, again = run(0)
    assert len(played) == count and again == launches
    for result, wanted in zip(results, expected, strict=True):
        assert result.stride() == wanted.stride() and torch.equal(result, wanted)


def training(steps, batch, hidden, dtype, **options):
    lstm = prescient_fast.LSTM(9, hidden, dtype=dtype, **options)
    x = torch.randn(steps, batch, 9, dtype=dtype, requires_grad=True)
    state = torch.randn(2, lstm.num_layers * (1 + lstm.bidirectional), batch, hidden, dtype=dtype)
    y, (h, c) = lstm(x, tuple(state.requires_grad_()))
    leaves, results = [x, state, *lstm.parameters()], [y, h, c]
    return *results, *torch.autograd.grad(results, leaves, [torch.randn_like(t) for t in results])


@pytest.mark.parametrize("family", FAMILIES)
def test_training_a_layer(family, played):
    gpu, batch, hidden = FAMILIES[family]
    gpu = gpu._replace(multiprocessors=16) if batch > 5 else {"solo": RTX, "relay": H100}[family]
    assert_played_alike(gpu, lambda: training(5, batch, hidden, BF16), played, 2)


@pytest.mark.parametrize("options", [{"bidirectional": True}, {}], ids=["in turn", "a wavefront"])
def test_training_a_stack_with_dropout(options, played):
    assert_played_alike(
        H100, lambda: training(60, 3, 20, FP32, num_layers=2, dropout=0.3, **options), played, 2
    )


@pytest.mark.parametrize(("steps", "split"), [(1, False), (3, False), (9, False), (9, True)])
@torch.no_grad()
def test_every_layers_states_with_resets(steps, split, played):
    def call():
        lstm = prescient_fast.LSTM(9, 140 if split else 20, 2, batch_first=True, dropout=0.5)
        with contextlib.ExitStack() as stack:
            for context in [strict_fp32, split_fp32] * split:
                stack.enter_context(context())
            states = lstm.states(torch.randn(3, steps, 9), resets=torch.rand(3, steps) < 0.3)
        return [*itertools.chain(*states)]

    assert_played_alike(H100, call, played, 1)


@pytest.mark.parametrize(("dtype", "reduction", "count"), [(BF16, "mean", 1), (FP32, "none", 2)])
def test_the_head(dtype, reduction, count, played, monkeypatch):
    def call():
        leaves = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(20, 16), (50, 16), 50]]
        loss = prescient_fast.linear_cross_entropy(
            *leaves[:2], torch.randint(50, (20,)), linear_bias=leaves[2], reduction=reduction
        )
        return loss, *torch.autograd.grad(loss, leaves, torch.rand_like(loss))

    monkeypatch.setenv("PRESCIENT_BACKEND", "triton")
    assert_played_alike(H100, call, played, count)


@torch.no_grad()
def test_a_tape_serves_only_its_own_layouts_and_takes_a_tensor_twice(played):
    stock, state = torch.nn.LSTM(8, 20), torch.randn(1, 3, 20)
    ours, wide = prescient_fast.LSTM(8, 20), torch.randn(9, 3, 24)
    ours.load_state_dict(stock.state_dict())
    with emulated_gpu(H100):
        for _ in range(3):
            ours(wide[..., :8], (state, state))
        inputs = [wide[..., 8:16], wide[..., 1:9], wide[..., ::3], wide[:8, :, :8], wide[..., :8].clone()]
        results = [ours(x, (state, -state))[0] for x in inputs]
    assert len(played) == 1
    for x, result in zip(inputs, results, strict=True):
        torch.testing.assert_close(result, stock(x, (state, -state))[0], atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "change", ["training", "batch_first", "weight", "tf32", "autocast", "backend", "gpu", "gradients"]
)
def test_a_tape_is_not_played_once_a_setting_has_changed(change, played, monkeypatch):
    lstm, x, gpu = prescient_fast.LSTM(9, 20, 2, dropout=0.5).eval(), torch.randn(9, 9, 9), H100

    def run():
        torch.manual_seed(0)
        with emulated_gpu(gpu) as emulated, contextlib.ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            return lstm(x)[0], [launch.kernel for launch in emulated.launches]

    contexts = [torch.no_grad]
    before = [run() for _ in range(4)][-1]
    assert len(played) == 1
    if change in ("training", "batch_first"):
        setattr(lstm, change, True)
    elif change == "weight":
        lstm._parameters["weight_ih_l0"] = torch.nn.Parameter(lstm.weight_ih_l0 * 2)
    elif change == "backend":
        monkeypatch.setenv("PRESCIENT_BACKEND", "torch")
    elif change == "gpu":
        gpu = RTX
    else:
        autocast = functools.partial(torch.autocast, "cpu", torch.float16)
        contexts.append({"tf32": strict_fp32, "autocast": autocast, "gradients": torch.enable_grad}[change])
    after = run()
    player.player_of.cache_clear()
    expected = run()
    assert torch.equal(after[0], expected[0]) and after[1] == expected[1]
    assert after[1] != before[1] or not torch.equal(after[0], before[0])


@torch.no_grad()
def test_a_wrong_state_is_refused_however_often_it_comes(played):
    lstm, x, state = prescient_fast.LSTM(9, 20), torch.randn(1, 3, 9), torch.randn(1, 3, 20)
    with emulated_gpu(H100):
        for _ in range(4):
            lstm(x, (state, state))
        for _ in range(6):
            with pytest.raises(RuntimeError, match="Expected hidden"):
                lstm(x, (state, state[:, :2]))
            with pytest.raises(ValueError, match="it holds 2"):
                lstm(x, resets=torch.full((1, 3), 2))


@torch.no_grad()
def test_products_keep_their_dtype_under_autocast(played):
    def call():
        with torch.autocast("cpu", BF16):  # under which an LSTM multiplies in fp16
            return [prescient_fast.LSTM(9, 20)(torch.randn(9, 3, 9))[0]]

    assert_played_alike(H100, call, played, 1)


@torch.no_grad()
def test_a_tape_is_recorded_and_played_between_compiled_graphs(played):
    stock, ours = torch.nn.LSTM(9, 20), prescient_fast.LSTM(9, 20)
    ours.load_state_dict(stock.state_dict())
    compiled = torch.compile(lambda x: ours(x * 2)[0] + 1, backend="aot_eager")
    with emulated_gpu(H100):
        for x in torch.randn(5, 9, 3, 9):
            torch.testing.assert_close(compiled(x), stock(x * 2)[0] + 1, atol=2e-3, rtol=0)
    torch.compiler.reset()
    assert len(played) == 2


def test_selective_checkpointing_sees_the_same_operations_twice(played):
    lstm, x = prescient_fast.LSTM(9, 20), torch.randn(9, 3, 9, requires_grad=True)
    kept = [torch.ops.aten.mm.default]
    options = {"use_reentrant": False, "context_fn": lambda: create_selective_checkpoint_contexts(kept)}
    with emulated_gpu(H100):
        (expected,) = torch.autograd.grad(lstm(x)[0].sum(), x)
        for _ in range(4):  # the first to run again is the third pass, which would be recorded
            y = checkpoint(lambda x: lstm(x)[0], x, **options)
            assert torch.equal(torch.autograd.grad(y.sum(), x)[0], expected)


@pytest.mark.parametrize(
    "work",
    [lambda given: given[0] * int(given[0].sum()), lambda given: given[0].split(1)[0] + 1],
    ids=["reads a value", "uses a tensor of unseen origin"],
)
def test_work_that_cannot_be_recorded_is_run_every_time(work):
    kept = player.Player()
    with emulated_gpu(H100):
        for value in range(6):
            x = torch.full((2,), float(value))
            assert torch.equal(kept.run(work, [x]), work([x]))
    assert list(kept.tapes.values()) == [None]


def test_a_tape_frees_each_tensor_after_its_last_use():
    def work(given):
        x = given[0]
        for _ in range(8):
            x = x + 1
        return x

    kept, x = player.Player(), torch.zeros(2**16)
    with emulated_gpu(H100):
        for _ in range(3):
            kept.run(work, [x])
        with torch.profiler.profile(profile_memory=True) as profile:
            assert kept.run(work, [x])[0] == 8
    changes = [event.self_cpu_memory_usage for event in profile.events()]
    assert all(kept.tapes.values()) and max(itertools.accumulate(changes)) // x.nbytes == 2


def test_sizes_that_never_repeat_leave_little_behind(monkeypatch):
    monkeypatch.setattr(player, "_MOST_COUNTED", 8)
    monkeypatch.setattr(player, "_MOST_TAPES", 2)
    kept, work = player.Player(), lambda given: given[0] + 1
    with emulated_gpu(H100):
        for size in [*range(20), *[size for size in range(20) for _ in range(5)]]:
            kept.run(work, [torch.zeros(size + 1)])
            assert len(kept.counts) <= 8 and len(kept.tapes) <= 2
