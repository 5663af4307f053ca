"""The output layer and its cross-entropy. `ops/head_fused.py` launches these in order.

Rows come in groups of one size, each with a bias of its own. Every group is padded to whole tiles, and so is
the vocabulary. A chunk is a range of padded rows that begins at `first`.
"""
