"""Types and functions that every layer uses. Nothing here is public."""
