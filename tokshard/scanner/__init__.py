"""Ranges of a shard, through the kernels, to summaries."""
