"""Who reads: threads, or a Dask cluster."""
