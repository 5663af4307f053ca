import numpy as np
import pytest
import torch

from prescient_fast.model.stream import Columns, starting_states
from prescient_fast.ops.head import IGNORE
from prescient_fast.study.evaluation import reading
from prescient_fast.study.evaluation.reading import Tally, read_stream
from prescient_fast.study.evaluation.rollouts import sampled_futures
from prescient_fast.study.experiments.base import initial_model
from prescient_fast.study.experiments.sources import DELAY, WEIGHTED, Context, Sources
from prescient_fast.study.training.batches import Batches
from tests.study.made_up import new_lab


@pytest.fixture
def lab(data, tmp_path):
    return new_lab(data, tmp_path, {"model.input_gain": 30})


def test_an_epoch_reads_each_token_once_and_columns_run_on():
    batches = Batches([(np.arange(120), 4), (np.arange(1000, 1007), 1)], length=5, seed=0)
    windows = batches.windows(range(12), horizon=2)
    assert sorted(windows[:6, :5, :4].flatten()) == list(range(120))
    assert (windows[1:6, :2, :4] == windows[:5, 5:, :4]).all()
    assert (windows[:, :, 4] >= 1000).all()
    assert (windows[0] != windows[6]).any()
    assert (batches.windows(range(7, 9), horizon=2) == windows[7:9]).all()


def test_columns_are_exact_even_for_a_reader_that_never_forgets():
    def read(tokens, state):
        return {"sum": state["sum"] + tokens.sum(0)[:, None] / 100}

    columns = Columns(np.ones(59, np.int32), eos=1, count=6, device=torch.device("cpu"))
    starts = starting_states(read, {"sum": torch.zeros(6, 1)}, columns, steps=4)
    assert starts["sum"][:, 0].tolist() == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5])


def test_a_stream_in_columns_gives_the_rows_of_one_long_reading(lab, monkeypatch):
    monkeypatch.setattr(reading, "SHORTEST_COLUMN", 65)
    monkeypatch.setattr(reading, "ROWS", 200)
    model, text = initial_model(lab), lab.corpus.valid[:-3]
    weights = torch.rand(len(model.vocabulary))
    sources = Sources(model, ["h1", "h2", "c2", "h1-earlier", WEIGHTED], context=Context(weights, 3))
    chunks = list(read_stream(sources, text, horizon=2))
    order = torch.cat([positions for positions, _ in chunks]).argsort()
    found = {name: torch.cat([rows.sources[name] for _, rows in chunks])[order] for name in sources.names}

    tokens = torch.tensor([model.vocabulary.eos, *text[:-1]])
    whole = model(tokens[:, None])
    weighted = torch.cat([torch.zeros(2, 8), model.embedding[tokens] * weights[tokens, None]])
    torch.testing.assert_close(found["h2"], whole.layers[1][:, 0])
    torch.testing.assert_close(found["c2"][-1], whole.state[1][1][0])
    torch.testing.assert_close(found["h1-earlier"][DELAY:], whole.layers[0][:-DELAY, 0])
    torch.testing.assert_close(found[WEIGHTED], (weighted[2:] + weighted[1:-1] + weighted[:-2]) / 3)
    targets = torch.cat([rows.targets for _, rows in chunks])[order]
    assert targets.T.tolist() == [text.tolist(), [*text[1:], IGNORE]]


def test_sampling_the_words_between_finds_the_exact_marginal(lab):
    model = initial_model(lab)
    model.embedding.mul_(20)  # so that the next word matters
    sources = Sources(model, ["h1", "c1", "h2", "c2"])
    window, words = torch.tensor([[3, 4], [5, 6], [7, 8], [9, 2]]), len(model.vocabulary)
    rows, _ = sources.rows(window, 3, sources.zero_state(2))
    losses, _ = sampled_futures(model, rows, furthest=2, samples=20_000)

    between = torch.cartesian_prod(torch.arange(words), torch.arange(words)).T
    for row, (first, _, one, two) in enumerate(window.T):
        features = model(torch.cat([first.expand(1, words**2), between])).features
        chances = (features @ model.output_weight.T + model.output_bias).softmax(2)
        paths = chances[:2].gather(2, between[:, :, None]).prod(0)[:, 0]
        exact = [paths[between[1] == one].sum(), paths @ chances[2, :, two]]
        torch.testing.assert_close((-losses[:, row]).exp(), torch.stack(exact), rtol=0.05, atol=0)


def test_a_tally_sums_by_article_and_joins_them_when_there_are_many(monkeypatch):
    monkeypatch.setattr(reading, "MOST_ARTICLES", 2)
    tally = Tally(1, {"valid": np.array([0, 2, 4]), "test": np.arange(5)})
    values = torch.tensor([[1.0, 2.0, torch.nan, 4.0]])
    for split in ("valid", "test"):
        tally.add(split, torch.tensor([3, 0, 1, 2]), values, values.isfinite())
        assert tally.means(0)["articles"][split] == {"sums": [2.0, 5.0], "counts": [1, 2]}
    assert tally.means(0)["valid"] == pytest.approx(7 / 3)
