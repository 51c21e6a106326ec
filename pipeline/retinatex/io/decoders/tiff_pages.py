"""The roles of the pages of a TIFF file: planes, channels, masks and pyramid levels."""

import math

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from retinatex.exceptions import BadImageError
from retinatex.io.decoders.tiff_blocks import BlockDecoder

# A pyramid level is at most half as large as the full image. The test allows for rounding to whole pixels.
_MAX_PYRAMID_SCALE = 0.51
_VERSION_1_HEIGHT_TOLERANCE = 2

# An unmarked page is a pyramid level if a window at its centre correlates with the previous level. The
# window has at most these sides in the two pages. Unrelated textures correlate near 0.
_LEVEL_WINDOW_SIDE = 64
_SOURCE_WINDOW_SIDE = 1024
_MIN_LEVEL_CORRELATION = 0.5

# tifffile's codes of the axes that hold channels, samples or wavelengths, and of axes without a name.
_CHANNEL_AXES = "CSE"
_UNNAMED_AXES = "QI"


def list_image_pages(tiff: TiffFile) -> list[TiffPage]:
    """List the pages that are not thumbnails, masks or pyramid levels."""
    pages = _list_unmarked_pages(tiff)
    first_page = pages[0]
    _check_complete(tiff, pages)
    if len(pages) == 1:
        return pages
    if tiff.is_svs or tiff.is_ndpi or tiff.is_qpi or tiff.is_philips:
        # The other pages of a whole-slide image are its levels, its label and a photograph of the slide.
        return [page for page in pages if _get_size(page) == _get_size(first_page)]

    image_pages = []
    last_level = first_page
    level_sizes = set()
    for page in pages:
        is_candidate = page.index != first_page.index and _has_level_size(page, first_page)
        source = last_level if page.imagewidth < last_level.imagewidth else first_page
        # Tiled pages of decreasing size are a pyramid by convention, unless metadata lists each as an image.
        is_tiled_level = page.is_tiled and first_page.is_tiled and not (tiff.is_shaped or tiff.is_ome)
        is_known_level = is_tiled_level or _get_size(page) in level_sizes
        if is_candidate and (is_known_level or _is_downsampled_copy(page, source)):
            last_level = page
            level_sizes.add(_get_size(page))
        else:
            image_pages.append(page)
    return image_pages


def list_version_1_pages(tiff: TiffFile) -> list[TiffPage]:
    """List the pages that `page` counted in decoder version 1, which found levels by their size."""
    pages = _list_unmarked_pages(tiff)

    def is_level(page: TiffPage) -> bool:
        scale = page.imagewidth / pages[0].imagewidth
        height_error = abs(page.imagelength - scale * pages[0].imagelength)
        return scale <= _MAX_PYRAMID_SCALE and height_error < _VERSION_1_HEIGHT_TOLERANCE

    return [page for page in pages if not is_level(page)]


def find_mask_page(tiff: TiffFile, image_page: TiffPage) -> TiffPage | None:
    """Return the transparency mask that follows `image_page`, before any other image of its size."""
    for index in range(image_page.index + 1, len(tiff.pages)):
        page = tiff.pages[index].aspage()
        if _get_size(page) == _get_size(image_page):
            return page if page.is_mask else None
    return None


def group_channel_pages(
    tiff: TiffFile, pages: list[TiffPage], *, unnamed_are_channels: bool
) -> list[list[TiffPage]]:
    """Return, for each plane, the pages that hold its channels.

    OME, ImageJ and tifffile metadata name the axes of the pages. If `unnamed_are_channels` is set, the
    pages of a stack whose only axis has no name are the channels of one plane.
    """
    if len(pages) == 1:
        return [pages]
    pages_by_index = {page.index: page for page in pages}
    planes = []
    is_unnamed = True
    for series in tiff.series:
        is_unnamed &= all(axis in _UNNAMED_AXES + "YXS" for axis in series.axes)
        for indices in _group_series(series):
            if all(index in pages_by_index for index in indices):
                planes.append([pages_by_index[index] for index in indices])

    if sum(map(len, planes)) != len(pages):
        planes = [[page] for page in pages]
    is_uniform = all(page.shape == pages[0].shape and page.samplesperpixel == 1 for page in pages)
    has_one_axis = all(series.ndim <= 3 for series in tiff.series)
    if not (unnamed_are_channels and is_unnamed and is_uniform and has_one_axis):
        return planes
    if 2 * pages[0].imagewidth <= min(len(pages), pages[0].imagelength):
        raise BadImageError(
            f"it is stored as {len(pages)} pages that are {pages[0].imagewidth} pixels wide, so `channels` "
            "could select pages or columns; save its bands as samples, with planarconfig='contig' in tifffile"
        )
    return [pages]


def _group_series(series: TiffPageSeries) -> list[list[int]]:
    """Return the page indices of each plane of a series, in the order of its channels."""
    frames = list(series)
    if any(frame is None for frame in frames):
        raise BadImageError("some of its planes are in other files; save all its channels in one file")
    indices = np.array([frame.index for frame in frames if frame is not None])
    axis_count = next(
        (count for count in range(series.ndim) if math.prod(series.shape[:count]) == len(indices)), None
    )
    if axis_count is None:
        return indices[:, np.newaxis].tolist()
    channel_axes = [axis for axis in range(axis_count) if series.axes[axis] in _CHANNEL_AXES]
    other_axes = [axis for axis in range(axis_count) if axis not in channel_axes]
    channel_count = math.prod(series.shape[axis] for axis in channel_axes)
    grid = indices.reshape(series.shape[:axis_count]).transpose(other_axes + channel_axes)
    return grid.reshape(-1, channel_count).tolist()


def _list_unmarked_pages(tiff: TiffFile) -> list[TiffPage]:
    """List the pages whose tags do not mark them as reduced images or masks."""
    all_pages = [page.aspage() for page in tiff.pages]
    if not all_pages:
        raise BadImageError("the file is truncated")
    return [page for page in all_pages if not (page.is_reduced or page.is_mask)] or all_pages[:1]


def _check_complete(tiff: TiffFile, pages: list[TiffPage]) -> None:
    """Raise `BadImageError` if the header of any page is missing."""
    # ImageJ and tifffile can omit the headers of all pages but the first.
    imagej_image_count = (tiff.imagej_metadata or {}).get("images", 1)
    declares_more_pages = imagej_image_count > 1 or '"truncated": true' in pages[0].description
    if pages[0].imagedepth > 1 or (len(pages) == 1 and declares_more_pages):
        raise BadImageError("it is a stack stored as a single page; save its planes as pages or as files")
    # In a complete file, the last page's offset to the next page is 0.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise BadImageError("the file is truncated")


def _get_size(page: TiffPage) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _has_level_size(page: TiffPage, first_page: TiffPage) -> bool:
    """Return whether one scale gives both sides of `page` from those of `first_page`, up to rounding."""
    sides = list(zip(_get_size(page), _get_size(first_page), strict=True))
    min_scale = max((side - 1) / full_side for side, full_side in sides)
    max_scale = min((side + 1) / full_side for side, full_side in sides)
    return min_scale <= min(max_scale, _MAX_PYRAMID_SCALE)


def _is_downsampled_copy(page: TiffPage, source: TiffPage) -> bool:
    """Return whether the centre of `page` resembles that of `source` after averaging or decimation."""
    level_window, edges = [], []
    for side, source_side in zip(_get_size(page), _get_size(source), strict=True):
        factor = source_side / side
        # A level whose size was rounded still has an integer factor.
        factor = round(factor) if abs(source_side / round(factor) - side) < 1 else factor
        usable_side = min(side, int(source_side / factor))
        length = max(1, min(usable_side, _LEVEL_WINDOW_SIDE, int(_SOURCE_WINDOW_SIDE / factor)))
        start = (usable_side - length) // 2
        level_window.append((start, length))
        edges.append((np.arange(start, start + length + 1) * factor).astype(int))

    (y, height), (x, width) = level_window
    level = _read_intensities(page, y, x, height, width)
    top, left = edges[0][0], edges[1][0]
    full = _read_intensities(source, top, left, edges[0][-1] - top, edges[1][-1] - left)
    rows, columns = edges[0] - top, edges[1] - left
    sums = np.add.reduceat(np.add.reduceat(full, rows[:-1], axis=0), columns[:-1], axis=1)
    reductions = [
        sums / np.outer(np.diff(rows), np.diff(columns)),
        full[np.ix_(rows[:-1], columns[:-1])],
        full[np.ix_((rows[:-1] + rows[1:]) // 2, (columns[:-1] + columns[1:]) // 2)],
    ]
    with np.errstate(all="ignore"):
        # A constant window has no correlation, and so is no evidence against the size of the page.
        scores = [
            np.mean((level - level.mean()) * (each - each.mean())) / (level.std() * each.std())
            for each in reductions
        ]
    return not all(score < _MIN_LEVEL_CORRELATION for score in scores)


def _read_intensities(page: TiffPage, y: int, x: int, height: int, width: int) -> np.ndarray:
    """Read a window of the first sample of a page."""
    window = BlockDecoder(page).create_reader([0]).read_window(y, x, height, width)
    return np.nan_to_num(np.asarray(window[..., 0], np.float64))
