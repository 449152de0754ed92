"""Coverage-guided fuzzing of every parser in tokshard. Run it with scripts/fuzz."""
