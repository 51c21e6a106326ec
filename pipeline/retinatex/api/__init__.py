"""The Python API.

`options` validates keyword options, and `commands` runs them and returns plain results. The command
line calls those two. The public functions, in the other modules, also convert the results to xarray.
"""
