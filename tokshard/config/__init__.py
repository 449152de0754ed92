"""From flags, keywords and config files to a `Job`."""
