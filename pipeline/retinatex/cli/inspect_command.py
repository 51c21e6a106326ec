"""The command `inspect`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from retinatex._core.text import escape_control_characters, format_truncated_list
from retinatex.cli import options
from retinatex.cli.messages import Command, spell_as_flags
from retinatex.cli.options import COMMAND_LINE_DEFAULTS, combine_options

if TYPE_CHECKING:
    from retinatex.experiments.inspection import DatasetSummary, FileReason

_MAX_LISTED_LINES = 20


@click.command(cls=Command)
@click.argument("data")
@combine_options(options.dataset, options.near_duplicates, options.execution)
def inspect(data: str, as_json: bool, **keywords: Any) -> None:
    """Show how DATA will be read: classes, splits, groups, masks, near-duplicates and ignored files."""
    from retinatex.api.inspection import summarize_dataset
    from retinatex.cli.printing import print_json

    summary = summarize_dataset(data, keywords | COMMAND_LINE_DEFAULTS)
    for file in [*summary["ignored"], *summary["skipped"]]:
        file["reason"] = spell_as_flags(file["reason"])
    summary["warnings"] = [spell_as_flags(warning) for warning in summary["warnings"]]
    summary["notes"] = [spell_as_flags(note) for note in summary["notes"]]
    if as_json:
        print_json(summary)
    else:
        click.echo("\n".join(map(escape_control_characters, _format_summary(summary))))


def _format_summary(summary: DatasetSummary) -> Iterator[str]:
    yield f"{summary['name']}: {summary['samples']:,} samples"
    yield f"classes: {len(summary['classes']):,}"
    name_width = max(map(len, summary["classes"]), default=0)
    for name, count in summary["classes"].items():
        yield f"  {name:{name_width}}  {count:,}"

    subsets = ", ".join(f"{count:,} {name}" for name, count in summary["subsets"].items())
    if split_names := summary["predefined_splits"]:
        yield f"predefined splits: {format_truncated_list(split_names)}; the first has {subsets}"
    else:
        yield f"predefined split: {subsets or 'none'}"
    group_names = f" ({format_truncated_list(summary['group_names'])})" if summary["groups"] else ""
    yield f"groups: {summary['groups']:,}{group_names}"
    yield f"masks: {summary['masks']:,}"

    duplicate_sets = summary["near_duplicates"]
    yield f"sets of near-duplicates: {len(duplicate_sets):,}"
    yield from _format_list([format_truncated_list(paths) for paths in duplicate_sets])
    yield from _format_files("ignored files", summary["ignored"])
    yield from _format_files("bad images", summary["skipped"])
    yield from [*summary["warnings"], *summary["notes"]]


def _format_files(heading: str, files: list[FileReason]) -> Iterator[str]:
    yield f"{heading}: {len(files):,}"
    paths_by_reason: dict[str, list[str]] = defaultdict(list)
    for file in files:
        paths_by_reason[file["reason"]].append(file["path"])
    # Each mask has a reason of its own, so the masks come last, where they cannot displace other reasons.
    reasons = sorted(paths_by_reason, key=lambda reason: "the mask of" in reason)
    yield from _format_list([f"{format_truncated_list(paths_by_reason[r])}: {r}" for r in reasons])


def _format_list(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MAX_LISTED_LINES])
    if len(lines) > _MAX_LISTED_LINES:
        yield f"  {len(lines) - _MAX_LISTED_LINES:,} more lines; --json lists them all."
