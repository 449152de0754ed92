"""The nouns that every layer shares. Nothing here imports NumPy."""
