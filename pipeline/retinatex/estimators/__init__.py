"""The scikit-learn transformer and classifiers."""
