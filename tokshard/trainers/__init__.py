"""Each trainer's loader: its limits, its caches and the order in which it reads."""
