"""What a sample of a shard says once a tokenizer has turned it into text."""
