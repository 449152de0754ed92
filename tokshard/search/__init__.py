"""Finding text in the shards, and comparing two sets: grep, contamination and diff."""
