"""`python -m prescient_fast.train`, which torchrun can start too."""

import sys

from prescient_fast.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
