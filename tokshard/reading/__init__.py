"""Reading a data set: its indexes, then a probe, then its tokens."""
