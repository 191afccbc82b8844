"""The executor, which runs tasks in this process, in a pool of processes, or on Dask."""
