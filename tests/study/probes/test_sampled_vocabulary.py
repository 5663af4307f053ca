import torch
import torch.nn.functional as F

from prescient_fast.ops.head import IGNORE
from prescient_fast.study.probes.sampled_vocabulary import SampledVocabulary

CPU, WORDS = torch.device("cpu"), 1000
COUNTS = (10_000 / torch.arange(1, WORDS + 1))[torch.arange(WORDS) * 77 % WORDS].long()  # Zipf's, shuffled


def test_a_vocabulary_that_fits_gives_the_full_loss_and_gradients():
    torch.manual_seed(0)
    vectors, biases = torch.randn(3, 2, 9, 5, requires_grad=True), torch.randn(6, WORDS, requires_grad=True)
    weight, targets = torch.randn(WORDS, 5), torch.randint(WORDS, (2, 9))
    targets[1, -2:] = IGNORE
    total, losses = SampledVocabulary(COUNTS, WORDS + 1, CPU).loss(vectors, weight, biases, targets, True)
    logits = (vectors @ weight.T).flatten(0, 1) + biases[:, None]
    expected = torch.stack(list(map(F.cross_entropy, logits, targets.repeat(3, 1))))
    torch.testing.assert_close(losses.flatten(), expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, [vectors, biases]) for x in (total, expected.sum())))


def test_words_are_drawn_as_often_as_their_correction_says():
    torch.manual_seed(0)
    vocabulary = SampledVocabulary(COUNTS, 41, CPU)
    draws = torch.stack([vocabulary.draw(at_random=True) for _ in range(2000)])
    assert draws.shape[1] == 40 and (draws.diff() > 0).all()
    shares = draws.flatten().bincount(minlength=WORDS) / len(draws)
    torch.testing.assert_close(shares, (-vocabulary.correction).exp(), atol=0.03, rtol=0)
    assert shares[COUNTS.argmax()] == 1 and shares.min() < 0.15


def test_training_on_a_fifth_of_the_words_costs_under_a_hundredth_of_perplexity():
    torch.manual_seed(0)
    weight = torch.randn(WORDS, 4)
    truth = (torch.randn(8, 4) / 2 @ weight.T + COUNTS.log()).softmax(1)
    texts = [torch.multinomial(truth, 64, replacement=True).view(1, -1) for _ in range(100)]

    def trained(size):
        vectors, bias = torch.zeros(8, 4, requires_grad=True), COUNTS.log()[None].requires_grad_()
        vocabulary, optimizer = SampledVocabulary(COUNTS, size, CPU), torch.optim.Adam([vectors, bias])
        for step, targets in enumerate(texts):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / len(texts))
            optimizer.zero_grad()
            vocabulary.loss(vectors.repeat_interleave(64, 0)[None, None], weight, bias, targets, True)[
                0
            ].backward()
            optimizer.step()
        return -(truth * (vectors @ weight.T + bias).log_softmax(1)).sum(1).mean().item()

    sampled, whole, entropy = trained(200), trained(WORDS + 1), -(truth * truth.log()).sum(1).mean().item()
    start = -(truth * (COUNTS / COUNTS.sum()).log()).sum(1).mean().item()
    assert sampled < whole + 0.01 and whole - entropy < (start - entropy) / 10
