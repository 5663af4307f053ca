"""The poster's question, asked of a transformer: what do distilgpt2's layers hold of later words?

    pip install transformers
    python examples/distilgpt2.py FOLDER [--small]

FOLDER holds train.txt, valid.txt and test.txt. The default size is meant for a GPU, and --small for a CPU.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

import prescient_fast

NAME, LAYERS = "distilbert/distilgpt2", (2, 4, 6)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = {
    "recipe": {"batch_size": 8, "sequence_length": 64},
    "probes": {"steps": 200, "hidden_size": 256, "checks": 2, "distances": [1, 2], "windows": [3]},
    "probes.sampled_vocabulary": 1024,
    "evaluation.check_tokens": 2048,
    "tuning.repeats": 1,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--small", action="store_true", help="few steps, and without the two costly controls")
parser.add_argument("--out", default="runs/distilgpt2")
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModel.from_pretrained(NAME).to(DEVICE).eval()


def layers(model: torch.nn.Module, tokens: Tensor) -> dict[str, Tensor]:
    """transformers puts the batch first, and `probe` the steps."""
    hidden = model(tokens.T, output_hidden_states=True, use_cache=False).hidden_states
    return {f"h{layer}": hidden[layer].transpose(0, 1) for layer in LAYERS}


def token_ids(split: str) -> list[int]:
    lines = (arguments.folder / f"{split}.txt").read_text("utf-8-sig").splitlines(keepends=True)
    return [token for line in tokenizer(lines, verbose=False).input_ids for token in line]


controls = {}
if not arguments.small:
    torch.manual_seed(0)
    untrained = AutoModel.from_config(model.config).to(DEVICE).eval()
    controls = {"untrained": partial(layers, untrained), "next_word": "h6"}

results = prescient_fast.probe(
    partial(layers, model),
    model.get_input_embeddings().weight,  # which is also its output matrix
    *map(token_ids, ("train", "valid", "test")),
    start=tokenizer.eos_token_id,
    context=16 if arguments.small else 64,
    words=tokenizer.batch_decode([[token] for token in range(len(tokenizer))]),
    name="distilgpt2",
    settings=SMALL if arguments.small else None,
    out=arguments.out,
    **controls,
)
for row in results["future_words"]:
    print(f"{row['source']:>20} +{row['n']} {row['valid']:8.1f}")
