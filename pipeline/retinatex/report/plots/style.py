"""Colours, fonts and matplotlib settings of all figures."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib import font_manager

# Okabe and Ito's palette, which stays distinguishable with each common type of colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#555555"
DPI = 150

_DEFAULT_FONT = "DejaVu Sans"  # bundled with matplotlib
_REGULAR_FONT_WEIGHT = 400
_RC_PARAMS = {
    "font.size": 9,
    "font.sans-serif": [_DEFAULT_FONT, "Verdana"],
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "figure.labelsize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "text.parse_math": False,  # names may contain dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "retinatex",  # equal results give byte-identical files
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}


@contextmanager
def use_report_style(texts: Iterable[str]) -> Iterator[None]:
    """Override the user's matplotlib settings, and add fonts for the characters in `texts`."""
    rc_params = _RC_PARAMS | {"font.family": ["sans-serif", *_find_fallback_fonts(texts)]}
    with matplotlib.style.context(["default", rc_params]), warnings.catch_warnings():
        # If no installed font has a glyph, the SVG still contains the text for the viewer to render.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from font")
        yield


def _find_fallback_fonts(texts: Iterable[str]) -> list[str]:
    """Return installed font families that cover the characters that the default font lacks."""
    characters = {character for character in "".join(texts) if character.isprintable()}
    missing = _find_missing_glyphs(font_manager.findfont(_DEFAULT_FONT), characters)
    families = []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if not missing:
            break
        is_regular = font.style == "normal" and font.weight == _REGULAR_FONT_WEIGHT
        # The Last Resort font maps every character to a placeholder.
        if not is_regular or "Last Resort" in font.name:
            continue
        still_missing = _find_missing_glyphs(font.fname, missing)
        if still_missing != missing:
            families.append(font.name)
            missing = still_missing
    return families


def _find_missing_glyphs(font_path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_path)
    return {character for character in characters if not font.get_char_index(ord(character))}
