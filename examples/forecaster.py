"""A time-series forecaster. From 40 noisy points of a wave it predicts the next 5."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import prescient_fast

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SEEN, AHEAD = 40, 5


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, 160, batch_first=True)
        self.out = nn.Linear(160, AHEAD)

    def forward(self, series: Tensor) -> Tensor:
        _, (last, _) = self.lstm(series[..., None])
        return self.out(last[0])


def batch() -> tuple[Tensor, Tensor]:
    rate, phase = torch.rand(2, 16, 1, device=DEVICE)
    waves = torch.sin((0.2 + 0.3 * rate) * torch.arange(SEEN + AHEAD, device=DEVICE) + 7 * phase)
    return waves[:, :SEEN] + 0.05 * torch.randn(16, SEEN, device=DEVICE), waves[:, SEEN:]


torch.manual_seed(0)
model = Forecaster().to(DEVICE)
prescient_fast.convert(model)  # the one line

optimiser = torch.optim.Adam(model.parameters(), 0.005)
for _ in range(100):
    past, future = batch()
    optimiser.zero_grad()
    F.mse_loss(model(past), future).backward()
    optimiser.step()

past, future = batch()
error = F.mse_loss(model(past), future).item()
naive_error = (past[:, -1:] - future).square().mean().item()
print(f"squared error {error:.3f}; repeating the last point gives {naive_error:.3f}")
print(prescient_fast.explain(model, past))
