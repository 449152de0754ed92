"""numba source. These functions run without Python, so they never allocate or raise."""
