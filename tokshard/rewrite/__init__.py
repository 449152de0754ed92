"""Plans, and the streaming writer behind repair and convert. This layer imports NumPy."""
