import numpy as np
import torch

from prescient_fast.model import stream
from prescient_fast.ops.head import IGNORE
from prescient_fast.training.batches import Batches


def test_an_epoch_reads_each_token_once_and_columns_run_on():
    batches = Batches([(np.arange(120), 4), (np.arange(1000, 1007), 1)], length=5, steps=12, seed=0)
    windows = batches.windows(range(12), horizon=2)
    assert sorted(windows[:6, :5, :4].flatten()) == list(range(120))
    assert (windows[1:6, :2, :4] == windows[:5, 5:, :4]).all()
    assert (windows[:, :, 4] >= 1000).all()
    assert (windows[0] != windows[6]).any()
    assert (batches.windows(range(7, 9), horizon=2) == windows[7:9]).all()


def test_a_stream_in_columns_is_one_long_reading_at_a_quarter_more_work_at_most(monkeypatch):
    monkeypatch.setattr(stream, "ROWS", 1000)
    torch.manual_seed(0)
    text, eos = np.random.default_rng(0).integers(9, size=4 * stream.SHORTEST_COLUMN + 5), 3
    lstm, read_so_far = torch.nn.LSTM(1, 4).requires_grad_(False), []

    def read(tokens, state):
        read_so_far.append(tokens.numel())
        output, (h, c) = lstm(tokens[..., None].float(), (state["h"][None], state["c"][None]))
        return {"h": output}, {"h": h[0], "c": c[0]}

    def zero_state(batch):
        return {"h": torch.zeros(batch, 4), "c": torch.zeros(batch, 4)}

    positions, rows, targets = zip(*stream.read_stream(read, zero_state, text, eos, "cpu", 2), strict=True)
    order = torch.cat(positions).argsort()
    assert len(text) < sum(read_so_far) <= 1.25 * len(text) + 4  # and a token of padding a column
    whole = lstm(torch.tensor([eos, *text[:-1]])[:, None].float())[0]
    torch.testing.assert_close(torch.cat([found["h"] for found in rows])[order], whole)
    assert torch.cat(targets)[order].T.tolist() == [text.tolist(), [*text[1:], IGNORE]]
