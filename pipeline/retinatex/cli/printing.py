"""Printing of results. Standard output carries the result, and standard error everything else."""

import json
from dataclasses import asdict
from typing import Any

import click

from retinatex._core.text import escape_control_characters, redact_url
from retinatex.cli.messages import spell_as_flags
from retinatex.experiments.results import RunResult
from retinatex.extraction.selection import check_skipped_images
from retinatex.model_selection.metrics import compute_class_metrics
from retinatex.report.text_tables import format_class_table, format_results_table


def print_status(message: str) -> None:
    click.echo(escape_control_characters(spell_as_flags(message)), err=True)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_report_location(out: str) -> None:
    print_status(f"The report is {redact_url(out).rstrip('/')}/report.html")


def print_run_result(run_result: RunResult, as_json: bool, with_classes: bool = False) -> None:
    """Print the messages, and then the results. `with_classes` adds the recall of each class."""
    for message in [*check_skipped_images(run_result.skipped, skip_bad=True), *run_result.messages]:
        print_status(message)
    counts = (
        f"{run_result.sample_count:,} samples; {run_result.computed_count:,} feature rows computed, "
        f"{run_result.reused_count:,} reused."
    )
    if as_json:
        print_json(_create_document(run_result, with_classes))
    elif estimate := run_result.cost_estimate:
        click.echo(
            f"{estimate.to_compute:,} feature rows to compute, {estimate.cached:,} cached; "
            f"about {estimate.expected_bytes / 1e6:,.1f} MB more on disk."
        )
    elif run_result.results:
        print_status(counts)
        click.echo(format_results_table(run_result))
        if with_classes:
            click.echo(f"\n{format_class_table(run_result.results[0])}")
    else:
        click.echo("\n".join([counts, *run_result.feature_sets]))


def _create_document(run_result: RunResult, with_classes: bool) -> dict[str, Any]:
    document = {
        **run_result.get_counts(),
        "feature_sets": run_result.feature_sets,
        "skipped": [
            image._replace(reason=spell_as_flags(image.reason))._asdict() for image in run_result.skipped
        ],
        "notes": [spell_as_flags(message) for message in run_result.messages],
        "results": [result.row for result in run_result.results],
    }
    if with_classes:
        predictions = (result.predictions for result in run_result.results if result.predictions)
        document["classes"] = [asdict(row) for each in predictions for row in compute_class_metrics(each)]
    return document
