"""Which tokens are trained, whether a column, a parallel shard or a mask file says so."""
