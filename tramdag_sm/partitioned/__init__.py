"""Fitting and querying on Dask DataFrames. Dask is imported only once one is given."""
