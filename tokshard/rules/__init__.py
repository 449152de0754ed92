"""Pure functions from summaries and settings to findings."""
