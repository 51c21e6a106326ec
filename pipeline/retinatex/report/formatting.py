"""Display text for axis values, metrics and groups of results."""

from collections.abc import Iterable, Sequence

from retinatex._core.text import escape_control_characters

GroupKey = tuple[str, ...]
"""The formatted values that a group of results has in a list of columns."""

UNKNOWN_LABEL = -2
"""In a tile map, the label of a tile that is beyond the novelty threshold."""

_NOISE_AXIS_TITLES = {
    "snr_db": "Signal-to-noise ratio (dB)",
    "salt_pepper": "Salt and pepper (fraction of pixels)",
    "blur_sigma": "Blur σ (pixels)",
    "jpeg_quality": "JPEG quality",
}
AXIS_TITLES = _NOISE_AXIS_TITLES | {"train_per_class": "Training images per class"}

# Equal to `recipes.NOISE_PARAMETERS`. Importing that would load NumPy and Numba for a terminal table.
NOISE_AXES = tuple(_NOISE_AXIS_TITLES)


def format_axis_value(axis: str, value: object) -> str:
    """Format one value of a sweep axis. On a noise axis, None means that no noise is added."""
    if value is None:
        return "clean" if axis in NOISE_AXES else ""
    if isinstance(value, float):
        return f"{value:.10g}"
    return escape_control_characters(value)


def format_percent(fraction: float | None, *, signed: bool = False) -> str:
    """Format `fraction` in percent with two decimals and no unit, or None as ""."""
    if fraction is None:
        return ""
    sign = "+" if signed else ""
    return f"{100 * fraction:{sign}z.2f}"


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` with three decimals, or None as "".

    >>> format_p_value(0.0412), format_p_value(1e-7)
    ('0.041', '<0.001')
    """
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_group_name(columns: Sequence[str], group_key: GroupKey) -> str:
    """Name a group of results. A value is prefixed with its column only if it is ambiguous alone.

    >>> format_group_name(["suite", "filter", "scale", "snr_db"], ("TC10", "none", "", "5"))
    'TC10, filter = none, snr_db = 5'
    """
    parts = []
    for column, value in zip(columns, group_key, strict=True):
        if _is_ambiguous(value):
            parts.append(f"{escape_control_characters(column)} = {value}")
        elif value:
            parts.append(value)
    return ", ".join(parts)


def format_series_names(columns: Sequence[str], group_keys: Iterable[GroupKey]) -> list[str]:
    """Name the legend entries of at most one column. All values are prefixed with it, or none.

    >>> format_series_names(["filter"], [("",), ("none",), ("BF",)])
    ['no filter', 'filter = none', 'filter = BF']
    """
    if not columns:
        return []
    column = escape_control_characters(columns[0])
    values = [value for (value,) in group_keys]
    prefix = f"{column} = " if any(_is_ambiguous(value) for value in values) else ""
    return [prefix + value if value else f"no {column}" for value in values]


def _is_ambiguous(value: str) -> bool:
    """Whether `value` is a number, a list or a generic word, which could belong to any column."""
    return value.startswith(tuple("0123456789-([")) or value.lower() in ("none", "mean", "true", "false")
