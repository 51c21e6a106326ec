"""One module for each image format. `retinatex.io.decoding` selects among them."""
