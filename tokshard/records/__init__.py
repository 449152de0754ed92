"""What a scan keeps: its cache, manifests, and the ledger of document hashes."""
