"""One scan, from paths to a report."""
