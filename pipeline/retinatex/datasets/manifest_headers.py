"""The column names that published manifests use."""

from retinatex.datasets.names import split_words

STANDARD_COLUMNS = ("path", "label", "group", "subset", "mask", "label_image")

# Names are compared in lower case and without separators.
_PATH_NAMES = frozenset(
    prefix + suffix
    for prefix in ("file", "image", "img", "imagefile")
    for suffix in ("", "s", "path", "paths", "name", "names", "id", "url")
) | {"paths", "fname", "relativepath", "relpath", "url", "id", "idcode", "name"}
_LABEL_NAMES = frozenset(
    prefix + suffix
    for prefix in ("label", "class", "category", "target", "classlabel")
    for suffix in ("", "name", "id", "index", "idx")
) | {"labels", "classes", "diagnosis", "dx", "species"}
_MASK_NAMES = frozenset({"masks", "maskpath", "maskfile", "maskname", "maskfilename"})


def find_path_columns(columns: list[str], requested: str | None) -> list[str]:
    """Return the `requested` column, or else `path`, or else all columns with a usual name for paths."""
    return _find_columns(columns, requested, "path", _PATH_NAMES)


def find_label_columns(columns: list[str], requested: str | None) -> list[str]:
    """Return the `requested` column, or else `label`, or else all columns with a usual name for labels."""
    return _find_columns(columns, requested, "label", _LABEL_NAMES)


def find_mask_columns(columns: list[str]) -> list[str]:
    """Return the column `mask`, or else all columns with a usual name for the paths of masks."""
    return _find_columns(columns, None, "mask", _MASK_NAMES)


def _find_columns(
    columns: list[str], requested: str | None, standard_name: str, usual_names: frozenset[str]
) -> list[str]:
    if requested in columns:
        return [requested]
    name = standard_name if requested is None else requested.strip().lower()
    matches = [column for column in columns if column and column.lower() == name]
    if matches or requested is not None:
        return matches[:1]
    return [column for column in columns if "".join(split_words(column)) in usual_names]
