"""Jobs as dask graphs, which run on this machine's threads or on a cluster. Only this package imports dask."""
