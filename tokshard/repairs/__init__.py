"""`repair` and `undo`: from findings to plans, and from plans to new files."""
