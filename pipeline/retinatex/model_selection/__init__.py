"""Split groups, train/test splits, cached cross-validation and metrics."""
