"""Files and maps."""
