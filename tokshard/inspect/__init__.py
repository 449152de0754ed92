"""Looking at shards: `info`, `show`, `stats` and `open`."""
