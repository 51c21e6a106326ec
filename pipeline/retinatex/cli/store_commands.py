"""The commands `store list`, `store verify` and `store prune`."""

from typing import Any

import click

from retinatex.cli import options
from retinatex.cli.messages import Command
from retinatex.cli.options import combine_options

CORRUPTION_STATUS = 1


@click.group()
def store() -> None:
    """List, verify and prune the feature store."""


@store.command("list", cls=Command)
@combine_options(options.store, options.as_json)
def list_entries(store: str | None, as_json: bool) -> None:
    """List the feature sets, cached predictions and repacked archives."""
    from retinatex.api.maintenance import list_store

    _print_entries(list_store(store), as_json)


@store.command("verify", cls=Command)
@combine_options(options.store, options.as_json)
def verify_entries(store: str | None, as_json: bool) -> None:
    """Verify every checksum, and exit with status 1 if a file is missing or corrupt."""
    from retinatex.api.maintenance import find_corruption, open_entries
    from retinatex.cli.printing import print_json

    entries = open_entries(store)
    corruption = find_corruption(entries)
    if as_json:
        print_json({"items": len(entries), "damage": corruption})
    else:
        click.echo("\n".join([*corruption, f"{len(entries):,} items checked; {len(corruption):,} errors."]))
    if corruption:
        raise click.exceptions.Exit(CORRUPTION_STATUS)


@store.command("prune", cls=Command)
@click.option("--recipe", multiple=True, metavar="NAME", help="Only the feature sets of this recipe.")
@click.option("--dataset", multiple=True, metavar="NAME", help="Only the feature sets of this dataset.")
@click.option("--older-than", type=float, metavar="DAYS", help="Only entries last written that long ago.")
@click.option("--yes", is_flag=True, help="Delete the selection. Without this, nothing is deleted.")
@combine_options(options.store, options.as_json)
def prune_entries(as_json: bool, **keywords: Any) -> None:
    """Select entries, and delete them with --yes. Files that retinatex did not write stay."""
    from retinatex.api.maintenance import prune_store
    from retinatex.cli.printing import print_status

    summaries = prune_store(**keywords)
    _print_entries(summaries, as_json)
    if not summaries:
        print_status("Nothing matches; `retinatex store list` shows the names of recipes and datasets.")
    else:
        print_status("Removed." if keywords["yes"] else "Nothing was removed; add --yes to remove these.")


def _print_entries(summaries: list[dict[str, Any]], as_json: bool) -> None:
    from retinatex.cli.printing import print_json
    from retinatex.report.text_tables import format_records_table

    total_bytes = sum(summary["bytes"] for summary in summaries)
    if as_json:
        print_json({"items": summaries, "bytes": total_bytes})
        return
    if summaries:
        click.echo(format_records_table(summaries))
    click.echo(f"{len(summaries):,} items, {total_bytes / 1e6:,.1f} MB.")
