import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_sequence

from prescient_fast import LSTM
from prescient_fast.analysis import reading, state_files
from prescient_fast.analysis import tokens as token_blocks
from prescient_fast.analysis.extraction import extract
from prescient_fast.analysis.scoring import score
from prescient_fast.errors import UserError
from prescient_fast.ops.precision import strict_fp32
from tests.analysis.models import ids_of, random_lines, stock_copy, stock_outputs, stock_steps, tiny_model

LINES = random_lines([5, 1, 60, 2, 17, 3])
LINES += [LINES[-1], LINES[-1] + " cat"]  # they share
EVERYTHING = ("outputs", "cells", "gates")


def error(ours, exact):
    return np.linalg.norm(ours - exact.numpy()) / exact.norm().item()


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("batch_bytes", [1000, 10**6])
@pytest.mark.parametrize("states", [("outputs",), EVERYTHING])
def test_states_meet_the_accuracy_rule(monkeypatch, tmp_path, device, continuous, batch_bytes, states):
    monkeypatch.setitem(reading.BATCH_BYTES, device, batch_bytes)
    monkeypatch.setattr(token_blocks, "BLOCK_WORDS", 50)
    model = tiny_model("B").to(device)
    arrays = extract(model, LINES, tmp_path / "out", layers=[3, 2], states=states, continuous=continuous)
    sequences = [ids_of(LINES)] if continuous else [ids_of([line]) for line in LINES]
    assert list(arrays) == [
        f"{kind}{layer}" for layer in (2, 3) for kind in ("hcifgo" if states[1:] else "h")
    ]
    for name, ours in arrays.items():
        layer = int(name[1:]) - 1
        steps = [stock_steps(model.layers[layer], stock_outputs(model, ids)[layer - 1]) for ids in sequences]
        exact = {kind: torch.cat([each[kind][1:] for each in steps]) for kind in ("h", name[0])}
        with strict_fp32():
            stock = torch.cat(
                [stock_outputs(model, ids, torch.float32, device)[layer][1:] for ids in sequences]
            )
        assert error(ours, exact[name[0]]) <= max(2 * error(stock.cpu().numpy(), exact["h"]), 1e-6), name


def test_the_folder_holds_mappable_arrays_and_the_rows_of_score(tmp_path, model_folder, run):
    (tmp_path / "items.csv").write_text("item,text\na,The zebra sat.\nb,cat\n")
    out = tmp_path / "states"
    options = ("--column", "text", "--layers", "1-2", "--states", "cells", "--dtype", "float16")
    assert (
        "7 tokens, 1 unknown"
        in run("extract", model_folder, tmp_path / "items.csv", "--out", out, *options).err
    )
    assert json.loads((out / "extraction.json").read_text())["format"] == 1
    assert {path.name for path in out.glob("[!.]*")} == {"extraction.json", "tokens.tsv", "c1.npy", "c2.npy"}
    tokens, lines = pd.read_csv(out / "tokens.tsv", sep="\t"), ["The zebra sat.", "cat"]
    assert list(tokens.token) == score(model_folder, lines)["token"]
    assert list(tokens["item"]) == list("aaaaabb")
    cells = np.load(out / "c2.npy", mmap_mode="r")
    np.testing.assert_array_equal(
        cells, extract(model_folder, lines, states="cells")["c2"].astype(np.float16)
    )


def test_only_the_same_extraction_is_replaced(tmp_path):
    out = tmp_path / "out"
    extract(tiny_model(), ["cat dog"], out, layers=[1])
    (out / "probe.npy").touch()
    extract(tiny_model(), ["cat dog"], out, layers=[1])
    for model, text, layer in (("base", "cat dog", 2), ("base", "cat", 1), ("B", "cat dog", 1)):
        with pytest.raises(UserError, match="other inputs"):
            extract(tiny_model(model), [text], out, layers=[layer])
    with pytest.raises(UserError, match="empty"):
        extract(tiny_model(), "", out, overwrite=True)
    assert np.load(out / "h1.npy").shape == (3, 11)
    extract(tiny_model(), ["cat"], out, layers=[2], overwrite=True)
    assert sorted(path.name for path in out.glob("*.npy")) == ["h2.npy", "probe.npy"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_working_folder_can_be_the_output(tmp_path, monkeypatch, model_folder, run):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("cat\n")
    run("extract", model_folder, "a.txt", "--out", ".", "--layers", "1")
    assert sorted(path.name for path in Path().glob("[!.]*")) == [
        "a.txt",
        "extraction.json",
        "h1.npy",
        "tokens.tsv",
    ]


def test_the_table_of_tokens_says_what_each_row_is():
    model, table = tiny_model(), pd.DataFrame({"item": [7, 8, 7], "text": ["The cat's", "dog", "sat."]})
    options = {"column": "text", "group_by": "item", "return_tokens": True}
    arrays, tokens = extract(model, table, **options)
    pd.testing.assert_frame_equal(
        tokens, score(model, table, column="text", group_by="item", per="token").drop(columns="surprisal")
    )
    np.testing.assert_array_equal(arrays["h2"], extract(model, ["The cat's sat.", "dog"])["h2"])
    by_word, words = extract(model, table, per="word", **options)
    assert list(words.token) == ["The", "'s", ".", "dog"]
    np.testing.assert_array_equal(by_word["h2"], arrays["h2"][[0, 2, 4, 6]])


@pytest.mark.parametrize("lines", [["cat dog"] * 2000, ["cat dog " * 2000]], ids=["many lines", "one line"])
def test_a_long_text_comes_in_bounded_batches(monkeypatch, tmp_path, lines):
    sizes, append = [], state_files._append
    monkeypatch.setitem(reading.BATCH_BYTES, "cpu", 200 * 11 * 4)
    monkeypatch.setattr(state_files, "_append", lambda *given: sizes.append(len(given[1])) or append(*given))
    assert len(extract(tiny_model(), lines, tmp_path, layers=[1])["h1"]) == len(ids_of(lines))
    assert max(sizes) <= 201


OPTIONS = st.fixed_dictionaries(
    {name: st.booleans() for name in ("bias", "batch_first", "bidirectional")}
    | {"num_layers": st.integers(1, 3), "proj_size": st.sampled_from([0, 0, 3])}
)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@given(options=OPTIONS, form=st.sampled_from(["padded", "packed", "unbatched"]), with_state=st.booleans())
def test_any_lstm_gives_what_its_stock_twin_computes(device, options, form, with_state):
    torch.manual_seed(0)
    lstm = LSTM(4, 7, dropout=0.5 * (options["num_layers"] > 1), **options).to(device)
    sequences = [torch.randn(n, 4) for n in {"padded": [3, 3], "packed": [2, 5, 1], "unbatched": [4]}[form]]
    count = lstm.num_layers * (1 + lstm.bidirectional)
    state = [torch.randn(count, len(sequences), size) * with_state for size in (lstm.proj_size or 7, 7)]
    given_state = tuple((part[:, 0] if form == "unbatched" else part).to(device) for part in state)
    if form == "packed":
        input = pack_sequence(sequences, enforce_sorted=False)
    else:
        input = torch.stack(sequences, 0 if lstm.batch_first else 1) if form == "padded" else sequences[0]
    arrays = extract(
        lstm, input.to(device), states=EVERYTHING, initial_state=given_state if with_state else None
    )

    row, last, stock = 0, lstm.num_layers, stock_copy(lstm)
    for b, x in enumerate(sequences):
        output, (_, cell) = stock(x.double(), tuple(part[:, b].double() for part in state))
        np.testing.assert_allclose(arrays[f"h{last}"][row : row + len(x)], output, atol=2e-6)
        np.testing.assert_allclose(arrays["c1"][row + len(x) - 1, :7], cell[0], atol=2e-6)
        if lstm.bidirectional:
            np.testing.assert_allclose(arrays["c1"][row, 7:], cell[1], atol=2e-6)
        row += len(x)
        i, f, g, c = (arrays[f"{kind}{last}"][row - len(x) : row] for kind in "ifgc")
        first = state[1][-1 - lstm.bidirectional :, b].numpy()
        before = [np.vstack([first[0], c[:-1, :7]]), np.vstack([c[1:, -7:], first[-1]])]
        np.testing.assert_allclose(c, f * np.hstack(before[: len(first)]) + i * g, atol=2e-6)
    assert {len(array) for array in arrays.values()} == {row}
    assert lstm.training


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("kind", [LSTM, nn.LSTM])
@pytest.mark.parametrize(
    "derive",
    [
        lambda lstm, name: prune.random_unstructured(lstm, name, 0.5),
        nn.utils.weight_norm,
        parametrizations.weight_norm,
    ],
    ids=["prune", "weight_norm", "parametrised"],
)
def test_derived_weights_are_never_stale(kind, derive):
    lstm, other, x = kind(3, 5), kind(3, 5), torch.randn(4, 3)
    for module in (lstm, other):
        derive(module, "weight_hh_l0")
    lstm.load_state_dict(other.state_dict())
    its_class = type(lstm)
    arrays = extract(lstm, x, states=EVERYTHING)
    np.testing.assert_allclose(arrays["h1"], other(x)[0].detach(), atol=1e-6)
    np.testing.assert_allclose(arrays["h1"], arrays["o1"] * np.tanh(arrays["c1"]), atol=1e-6)
    assert type(lstm) is its_class
    lstm(x)[0].sum().backward()
    assert all(parameter.grad is not None for parameter in lstm.parameters())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layers": [0]}, "no layer 0"),
        ({"states": ["hidden"]}, "outputs, cells, gates"),
        ({"dtype": "int8"}, "float16"),
        ({"text": torch.ones(2, 6)}, "reads text"),
        ({"model": LSTM(2, 2)}, "no vocabulary"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        extract(**{"model": tiny_model(), "text": "cat", **options})
