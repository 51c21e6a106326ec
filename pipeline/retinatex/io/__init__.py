"""File-level input and output: paths and URLs, archives, image decoders and pixel normalization."""
