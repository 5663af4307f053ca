import pytest
import torch

from prescient_fast.corpus.vocabulary import Vocabulary
from prescient_fast.model.config import FutureConfig, ModelConfig
from prescient_fast.model.language_model import LanguageModel

TOKENS = torch.arange(12).view(6, 2) % 5


@pytest.fixture
def model():
    torch.manual_seed(0)
    config = ModelConfig(4, (6, 5, 4), futures=(FutureConfig("word", 1, 2, 3),))
    return LanguageModel(config, Vocabulary(["<eos>", *"abcd"])).eval()


def test_the_default_model_has_the_papers_size():
    with torch.device("meta"):
        model = LanguageModel(ModelConfig(), Vocabulary(["<eos>", *map(str, range(33_277))]))
    assert sum(weight.numel() for weight in model.parameters()) == 33_556_078


@pytest.mark.parametrize("cells", [(), (2,)])
def test_what_a_hook_makes_of_a_layers_output_is_what_the_rest_of_the_model_reads(model, cells):
    model.layers[1].register_forward_hook(lambda _, __, result: (torch.ones_like(result[0]), result[1]))
    reading, ones = model(TOKENS, cells=cells), torch.ones(6, 2, 5)
    torch.testing.assert_close(reading.features, model.layers[2](ones)[0])
    torch.testing.assert_close(reading.futures[0], model.futures[0](ones))


def test_only_the_layers_that_are_asked_for_run(model):
    whole, called = model(TOKENS), []
    for module in (*model.layers, *model.futures):
        module.register_forward_hook(lambda module, *_: called.append(module))
    first = model(TOKENS, depth=2, cells=[2]).named()
    assert called == list(model.layers[:2]) and first.keys() == {"embedding", "h1", "h2", "c2"}
    torch.testing.assert_close(first["h2"], whole.layers[1])
    torch.testing.assert_close(first["c2"][-1], whole.state[1][1])
