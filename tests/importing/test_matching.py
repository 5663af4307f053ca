import pytest
import torch
from torch import nn

from prescient_fast.errors import UserError
from prescient_fast.model.importing.checkpoint import import_checkpoint

WORDS = ["<eos>", *"abcdefg"]
TOKENS = torch.tensor([0, 3, 1, 7, 7])


@pytest.fixture
def imported(tmp_path):
    def imported(content, **options):
        torch.save(content, tmp_path / "model.pt")
        (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
        return import_checkpoint(tmp_path / "model.pt", tmp_path / "vocab.txt", **options)

    torch.manual_seed(0)
    return imported


def logits(modules):
    x = TOKENS
    for module in modules.values():
        if isinstance(module, nn.LSTMCell):
            state = None
            x = torch.stack([(state := module(step, state))[0] for step in x])
        else:
            x = module(x)[0] if isinstance(module, nn.LSTM) else module(x)
    return x


def plain(width=4):
    return {"embedding": nn.Embedding(8, width), "lstm": nn.LSTM(width, 4, 2), "fc": nn.Linear(4, 8)}


@pytest.mark.parametrize(
    "make",
    [
        plain,
        lambda: plain(width=3),
        lambda: {"a": nn.Embedding(8, 4), "b": nn.LSTM(4, 4), "c": nn.Linear(4, 8)},
        lambda: {"a": nn.Embedding(8, 3), "b": nn.LSTM(3, 4, bias=False), "c": nn.Linear(4, 8, bias=False)},
        lambda: {"embed": nn.Embedding(8, 4), "cell": nn.LSTMCell(4, 4), "head": nn.Linear(4, 8, bias=False)},
        lambda: {
            "e": nn.Embedding(8, 4),
            "rnn2": nn.LSTM(4, 4),
            "rnn10": nn.LSTM(4, 4),
            "o": nn.Linear(4, 8),
        },
        lambda: {"e": nn.Embedding(8, 3), "low": nn.LSTM(3, 5), "high": nn.LSTM(5, 4), "o": nn.Linear(4, 8)},
    ],
    ids=["usual names", "by shape", "by bias", "no biases", "by name", "numbered", "chained"],
)
@pytest.mark.filterwarnings("error")
def test_parts_are_found_under_any_names_in_nested_dicts(imported, make):
    modules = make()
    nested = {name: module.state_dict() for name, module in reversed(modules.items())}
    training = {"optimizer": {"state": {0: {"exp_avg": torch.ones(8, 4)}}}, "loss": torch.tensor(1.0)}
    torch.testing.assert_close(imported(nested | training)(TOKENS[:, None]).logits[:, 0], logits(modules))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: {"a": nn.Embedding(8, 4), "b": nn.LSTM(4, 4), "c": nn.Linear(4, 8, bias=False)},
            "a.weight, c.weight",
        ),
        (lambda: plain() | {"places": nn.Embedding(8, 4)}, "embedding.weight, fc.weight, places.weight"),
        (lambda: plain() | {"other": nn.LSTM(4, 4)}, "order of lstm, other"),
    ],
)
def test_what_is_ambiguous_is_named(imported, make, cause):
    with pytest.raises(UserError, match=cause):
        imported(nn.ModuleDict(make()).state_dict())


def test_a_key_chooses_among_models_and_the_rest_is_named(imported):
    models = {"model": nn.ModuleDict(plain()), "ema": nn.ModuleDict(plain())}
    with pytest.raises(UserError, match="under ema, model: choose one with --key"):
        imported(models)
    with pytest.warns(UserWarning, match=r"Left out.*model\.embedding\.weight"):
        torch.testing.assert_close(imported(models, key="ema").embedding, models["ema"].embedding.weight)


def test_a_lone_matrix_is_announced_as_tied(imported):
    modules = plain()
    del modules["fc"]
    with pytest.warns(UserWarning, match="embedding.weight is taken as the output layer"):
        assert imported(modules).config.tied
