"""What is known about tokenizers."""
