"""Where tokens come from, where documents begin and end, and which of them are selected."""
