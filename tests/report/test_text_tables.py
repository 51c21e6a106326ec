import subprocess
import sys

from retinatex.recipes import NOISE_PARAMETERS
from retinatex.report.formatting import NOISE_AXES
from retinatex.report.text_tables import format_class_table, format_results_table
from tests.report.synthetic_results import (
    add_predictions,
    create_result,
    create_run_result,
    load_hashed_samples,
)


def format_lines(*results):
    return format_results_table(create_run_result(results)).splitlines()


def list_imported_modules(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_constant_columns_are_printed_once_above_the_table():
    lines = format_lines(create_result({"snr_db": None}, 0.9935), create_result({"snr_db": 5.0}, 0.5))
    assert lines == [
        "dataset: rocks, recipe: lbp, classifier: nearest, runs: 1",
        "",
        "snr_db  accuracy %",
        "------  ----------",
        "clean        99.35",
        "5            50.00",
    ]


def test_every_available_metric_has_a_column():
    metrics = {"runs": 5, "std": 0.012, "interval_low": 0.85, "interval_high": 0.94, "balanced_accuracy": 0.8}
    lines = format_lines(create_result({}, 0.9, published=0.915, gain=0.03, **metrics))
    assert " ".join(lines[-1].split()) == "90.00 ± 1.20 85.0 to 94.0 80.00 91.50 -1.50 +3.00"


def test_results_with_equal_axes_get_an_identity_column():
    lines = format_lines(create_result({}, dataset="wool"), create_result({}, dataset="silk"))
    assert [line.split()[0] for line in lines[-2:]] == ["wool", "silk"]


def test_control_characters_are_escaped_and_wide_characters_are_aligned():
    lines = format_lines(create_result({"recipe": "\x1b[2J\n"}), create_result({"recipe": "木材"}))
    assert lines[-2:] == [r"\x1b[2J\n       90.00", "木材            90.00"]


def test_class_table_has_counts_recall_precision_and_f1(textures):
    result = add_predictions(create_result({}), load_hashed_samples(textures), {0: 1, 1: 2})
    lines = format_class_table(result).splitlines()
    assert [line.split() for line in lines[2:4]] == [
        ["class0", "12", "12", "87.50", "100.00", "93.33"],
        ["class1", "12", "12", "100.00", "94.12", "96.97"],
    ]


def test_noise_axes_equal_the_noise_parameters():
    assert tuple(NOISE_PARAMETERS) == NOISE_AXES


def test_text_tables_import_no_heavy_library():
    modules = list_imported_modules("retinatex.report.text_tables", "retinatex.io.csv")
    assert not {"matplotlib", "jinja2", "numpy", "pandas", "xarray"} & modules


def test_report_writers_import_plotting_libraries_only_when_called():
    modules = list_imported_modules("retinatex.report.writer", "retinatex.report.tile_maps")
    assert not {"matplotlib", "pandas", "xarray"} & modules
