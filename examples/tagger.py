"""A bidirectional tagger on packed sequences. It marks each digit that is larger than both its neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence

import prescient_fast

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10, 16)
        self.lstm = nn.LSTM(16, 32, bidirectional=True)
        self.out = nn.Linear(64, 2)

    def forward(self, digits: nn.utils.rnn.PackedSequence) -> Tensor:
        states, _ = self.lstm(digits._replace(data=self.embedding(digits.data)))
        return self.out(states.data)


def batch() -> tuple[nn.utils.rnn.PackedSequence, Tensor]:
    rows = [torch.randint(10, (length,)) for length in torch.randint(3, 16, (32,)).tolist()]
    peaks = [(row > F.pad(row, (1, -1))) & (row > F.pad(row, (-1, 1))) for row in rows]
    digits, tags = (pack_sequence(part, enforce_sorted=False).to(DEVICE) for part in (rows, peaks))
    return digits, tags.data.long()


torch.manual_seed(0)
model = Tagger().to(DEVICE)
prescient_fast.convert(model)  # the one line

optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(150):
    digits, tags = batch()
    optimiser.zero_grad()
    F.cross_entropy(model(digits), tags).backward()
    optimiser.step()

digits, tags = batch()
accuracy = (model(digits).argmax(1) == tags).float().mean().item()
print(f"accuracy {accuracy:.3f}\n{prescient_fast.explain(model, digits)}")
