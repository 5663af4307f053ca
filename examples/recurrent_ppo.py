"""Recurrent PPO on a task that needs memory. `resets=` replaces the usual loop over the steps of a rollout.

An episode opens with a cue that names one of four doors. The agent then walks down a corridor of random
length, and is rewarded for opening that door at its end. Without memory it is right one time in four.
"""

import argparse
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical

import prescient_fast

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DOORS, UNITS, ENVS, STEPS = 4, 64, 32, 64
EPOCHS, MINIBATCHES, GAMMA, LAMBDA, CLIP = 4, 2, 0.99, 0.9, 0.2

State = tuple[Tensor, Tensor]


class Corridors:
    """`ENVS` environments, each of which starts a new episode as soon as one ends."""

    def __init__(self, longest: int) -> None:
        self.longest = longest
        self.door = self.steps_left = torch.zeros(ENVS, dtype=torch.long, device=DEVICE)
        self._restart(self.steps_left == 0)

    def _restart(self, done: Tensor) -> None:
        self.new_episode = done
        self.door = torch.where(done, torch.randint_like(self.door, DOORS), self.door)
        lengths = torch.randint_like(self.door, 1, self.longest + 1)
        self.steps_left = torch.where(done, lengths, self.steps_left - 1)

    def observe(self) -> Tensor:
        cue = F.one_hot(self.door, DOORS) * self.new_episode[:, None]
        return torch.cat([cue, self.steps_left[:, None] == 0], 1).float()

    def step(self, action: Tensor) -> Tensor:
        done = self.steps_left == 0
        reward = (done & (action == self.door)).float()
        self._restart(done)
        return reward


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Linear(DOORS + 1, UNITS)
        self.lstm = prescient_fast.LSTM(UNITS, UNITS)
        self.actor, self.critic = nn.Linear(UNITS, DOORS), nn.Linear(UNITS, 1)

    def forward(
        self, observations: Tensor, state: State, starts: Tensor
    ) -> tuple[Categorical, Tensor, State]:
        hidden, state = self.lstm(self.encoder(observations), state, resets=starts)  # the one line
        return Categorical(logits=self.actor(hidden)), self.critic(hidden)[..., 0], state


class Rollout(NamedTuple):
    """Each is (STEPS, ENVS, ...)."""

    observations: Tensor
    starts: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor
    ends: Tensor


@torch.no_grad()
def collect(agent: Agent, envs: Corridors, state: State) -> tuple[Rollout, Tensor, State]:
    """A rollout, its advantages, and the state to go on from."""
    steps = []
    for _ in range(STEPS):
        observation, start = envs.observe()[None], envs.new_episode[None]
        policy, value, state = agent(observation, state, start)
        action = policy.sample()
        reward, end = envs.step(action[0])[None], envs.new_episode[None]
        steps.append((observation, start, action, policy.log_prob(action), value, reward, end))
    rollout = Rollout(*map(torch.cat, zip(*steps, strict=True)))

    next_values = torch.cat(
        [rollout.values[1:], agent(envs.observe()[None], state, envs.new_episode[None])[1]]
    )
    advantages = rollout.rewards + GAMMA * next_values * ~rollout.ends - rollout.values
    for t in reversed(range(STEPS - 1)):
        advantages[t] += GAMMA * LAMBDA * advantages[t + 1] * ~rollout.ends[t]
    return rollout, advantages, state


def ppo_loss(agent: Agent, rollout: Rollout, advantages: Tensor, state: State) -> Tensor:
    policy, values, _ = agent(rollout.observations, state, rollout.starts)
    value_loss = F.mse_loss(values, rollout.values + advantages)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratio = (policy.log_prob(rollout.actions) - rollout.log_probs).exp()
    gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
    return 0.5 * value_loss - gain - 0.01 * policy.entropy().mean()


def train(updates: int, longest: int) -> float:
    """Returns the share of the last rollout's episodes that ended at the right door."""
    agent, envs = Agent().to(DEVICE), Corridors(longest)
    optimizer = torch.optim.Adam(agent.parameters(), 3e-3)
    state = (torch.zeros(1, ENVS, UNITS, device=DEVICE),) * 2
    for update in range(1, updates + 1):
        h, c = state
        rollout, advantages, state = collect(agent, envs, state)
        for _ in range(EPOCHS):
            for chosen in torch.randperm(ENVS, device=DEVICE).chunk(MINIBATCHES):
                part = Rollout(*(tensor[:, chosen] for tensor in rollout))
                optimizer.zero_grad()
                ppo_loss(agent, part, advantages[:, chosen], (h[:, chosen], c[:, chosen])).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
        success = (rollout.rewards.sum() / rollout.ends.sum()).item()
        if update % 10 == 0:
            print(f"update {update}: the right door in {success:.0%} of episodes")
    return success


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=120)
    parser.add_argument("--longest", type=int, default=30, help="steps in the longest corridor")
    torch.manual_seed(0)
    train(**vars(parser.parse_args()))
