"""Seeded random ONNX graphs, made of the motifs that the rules look for and of near misses of them."""
