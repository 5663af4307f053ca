"""What to read, and how."""

from dataclasses import dataclass
from typing import Literal

from prescient_fast.errors import UserError

MAX_VOCABULARY = 1_000_000


@dataclass(frozen=True)
class CorpusSettings:
    data: str = "demo"  # or "wikitext-2", a folder of train, valid and test files, or one file to split
    future_data: str | None = None  # a file, or "wikitext-103"
    future_share: float | None = None  # of the training articles, held back in place of `future_data`
    encoding: str = "utf-8"
    tokenize: Literal["auto", "prose", "spaces"] = "auto"
    lowercase: bool = False
    max_vocabulary: int | None = None
    min_count: int | None = None  # by default 2 for prose, and 1 for text that is already tokenised
    max_overlap: float | None = None  # the share of one split that may be in another: by default 0.1

    def __post_init__(self) -> None:
        if self.tokenize not in ("auto", "prose", "spaces"):
            raise UserError(f"--tokenize must be auto, prose or spaces, not {self.tokenize!r}")
        if self.future_share is not None and not 0 < self.future_share < 1:
            raise UserError(f"--future-share must be between 0 and 1, not {self.future_share}")
        if self.future_share is not None and self.future_data is not None:
            raise UserError("give --future-data or --future-share, not both")
        if self.max_vocabulary is not None and not 3 <= self.max_vocabulary <= MAX_VOCABULARY:
            raise UserError(f"--max-vocabulary must be from 3 to {MAX_VOCABULARY:,}")
        if self.max_overlap is not None and not 0 <= self.max_overlap <= 1:
            raise UserError(f"corpus.max_overlap must be from 0 to 1, not {self.max_overlap}")
        if self.min_count is not None and self.min_count < 1:
            raise UserError(f"--min-count must be at least 1, not {self.min_count}")
