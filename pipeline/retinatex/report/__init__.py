"""Output of results: terminal tables, CSV, LaTeX, figures, an HTML page and xarray datasets."""
