"""`pudica scan --scheduler`: spreads a scan over the workers of a Dask cluster."""
