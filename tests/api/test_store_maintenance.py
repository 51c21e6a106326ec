import shutil
from pathlib import Path

import pytest

import retinatex


@pytest.fixture
def store(textures):
    """A store with the feature sets `lbp` and `clbp` of "textures", and `lbp` of "other"."""
    retinatex.extract(textures, "lbp", store="cache")
    retinatex.extract(textures, "clbp", store="cache")
    shutil.copytree(textures, "other", ignore=shutil.ignore_patterns("class2"))
    retinatex.extract("other", "lbp", store="cache")
    return Path("cache")


def get_entry_names(entries):
    return sorted((entry["dataset"], entry["recipe"]) for entry in entries)


def test_list_store_returns_the_entries_that_the_command_line_lists(cli, store):
    entries = retinatex.list_store(store=store)
    assert get_entry_names(entries) == [("other", "lbp"), ("textures", "clbp"), ("textures", "lbp")]
    assert entries == cli("store list --store cache --json").json["items"]


def test_verify_store_names_a_corrupt_chunk(store):
    assert retinatex.verify_store(store=store) == []
    feature_set = Path(retinatex.list_store(store=store)[0]["path"])
    (feature_set / "features/c/0/0").write_bytes(b"corrupt")
    [message] = retinatex.verify_store(store=store)
    assert feature_set.name in message


def test_prune_store_deletes_only_with_yes(store):
    expected = [("other", "lbp"), ("textures", "lbp")]
    assert get_entry_names(retinatex.prune_store(store=store, recipe="lbp")) == expected
    assert len(retinatex.list_store(store=store)) == 3
    assert get_entry_names(retinatex.prune_store(store=store, recipe="lbp", yes=True)) == expected
    assert get_entry_names(retinatex.list_store(store=store)) == [("textures", "clbp")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"recipe": "clbp"}, [("textures", "clbp")]),
        ({"dataset": "other"}, [("other", "lbp")]),
        ({"recipe": ["lbp", "clbp"], "dataset": "textures"}, [("textures", "clbp"), ("textures", "lbp")]),
        ({"older_than": 1}, []),
    ],
)
def test_prune_store_selects_entries(store, options, expected):
    assert get_entry_names(retinatex.prune_store(store=store, **options)) == expected


@pytest.mark.parametrize("function_name", ["list_store", "verify_store", "prune_store"])
def test_a_missing_store_is_an_error_and_is_not_created(function_name):
    with pytest.raises(retinatex.InputError, match="no store"):
        getattr(retinatex, function_name)(store="absent")
    assert not Path("absent").exists()
