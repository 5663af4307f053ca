"""Putting a trained model to work: score, extract, predict, generate."""
