"""The language model, its future modules, and saving and loading them."""
