"""Trained models: fitting, inference and the model file."""
