"""Files, URLs, durable writes and the journal."""
