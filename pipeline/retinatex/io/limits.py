"""Limits on input size. They exceed real use, and reject a wrong or malicious file quickly."""

from retinatex.exceptions import BadImageError

MAX_PIXELS = 150_000_000
"""The most pixels decoded at once: a whole image, a tile, or one block of a TIFF file or Zarr array."""

MAX_FILE_BYTES = 2 * 2**30
"""The largest file read into memory. TIFF files and Zarr arrays outside an archive are read in blocks."""

MAX_LIST_BYTES = 512 * 2**20
"""The largest manifest or Outex list."""

MAX_TILES = 4_000_000
"""The most tiles of one image."""

MAX_EXPANSION = 200
"""An archive may unpack to `FREE_EXPANSION_BYTES` plus this multiple of its own size."""

FREE_EXPANSION_BYTES = 256 * 2**20
"""The unpacked size that any archive is allowed, whatever its compression ratio."""

TILING_HINT = "save it as a tiled TIFF and set `tile`"
"""The remedy that error messages give for an image that exceeds a limit."""

# `MAX_PIXELS` assumes at most RGBA pixels. A pixel with more bands counts proportionally more.
_BANDS_PER_PIXEL = 4


def check_decodable(height: int, width: int, band_count: int = 1) -> None:
    """Raise `BadImageError` if a block of this size exceeds `MAX_PIXELS`."""
    pixel_weight = max(band_count / _BANDS_PER_PIXEL, 1)
    if height * width * pixel_weight > MAX_PIXELS:
        raise BadImageError(
            f"too large: {width}×{height} pixels, where at most {MAX_PIXELS:,} are decoded at once; "
            f"{TILING_HINT}"
        )
