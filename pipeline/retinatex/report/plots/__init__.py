"""The figures of a report, one kind in each module. Only this package and `tile_maps` use matplotlib."""
