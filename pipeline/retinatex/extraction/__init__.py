"""Hashing, and the computation of feature rows on an executor."""
