"""`convert`: healthy shards in another format, width, size or order."""
