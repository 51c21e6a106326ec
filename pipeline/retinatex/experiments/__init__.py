"""Typed configuration, parameter grids, workflow files, the planner and the runner."""
