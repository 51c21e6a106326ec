"""Task graphs, and the executors that run them on local threads, local processes or a Dask cluster."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `termination` loads without Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
