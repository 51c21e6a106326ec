import itertools
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import retinatex


def convert_to_dask(images):
    return dask.array.from_array(images, chunks=(5, 20, 48))


@pytest.mark.parametrize("convert", [np.asarray, list, convert_to_dask])
def test_arrays_give_the_same_features_as_their_files(textures, arrays, convert):
    assert_array_equal(retinatex.extract(convert(arrays), "bf-lbp"), retinatex.extract(textures, "bf-lbp"))


def test_results_for_a_selection_align_with_the_full_dataset(textures):
    images = retinatex.open_images(textures)
    selection = images.isel(sample=[30, 2])
    all_features = retinatex.extract(images, "lbp").reset_coords(drop=True)
    assert_array_equal(retinatex.extract(selection, "lbp") - all_features, np.zeros((2, 18)))

    predictions = retinatex.predict(retinatex.train(images, "lbp", "nearest"), selection)
    assert predictions.label.to_pandas().to_dict() == {30: "class2", 2: "class0"}


def test_a_nondeterministic_dask_array_does_not_corrupt_the_store(arrays):
    call_counter = itertools.count()

    def modify_after_first_call(block):
        if next(call_counter) == 0:
            return block
        return block[:, ::-1] // 9

    nondeterministic = dask.array.from_array(arrays[:1]).map_blocks(modify_after_first_call, meta=arrays[:0])
    with pytest.raises(retinatex.InputError, match="changed during the run"):
        retinatex.extract(nondeterministic, "lbp")
    assert_array_equal(retinatex.extract(arrays[:1], "lbp")[0], retinatex.descriptors.lbp(arrays[0]))


def test_a_plugin_with_variable_output_length_is_refused(textures):
    Path("plugin.py").write_text("from numpy import unique")
    with pytest.raises(retinatex.InputError, match="same shape"):
        retinatex.extract(textures, {"branches": [{"descriptor": "plugin.py:unique"}]})


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_export_writes_the_same_features_as_the_command_line(cli, textures, arrays, suffix):
    features = retinatex.extract(textures, "lbp", export=f"python.{suffix}")
    cli(f"extract {{0}} --recipe lbp --export command.{suffix}", textures)
    expected = [retinatex.descriptors.lbp(image) for image in arrays]
    assert_array_equal(features, expected)
    if suffix == "csv":
        assert_array_equal(pd.read_csv("python.csv").iloc[:, 5:].to_numpy(np.float32), expected)
        assert Path("python.csv").read_text() == Path("command.csv").read_text()
    else:
        with np.load("python.npz") as from_python, np.load("command.npz") as from_command:
            assert_array_equal(from_python["features"], expected)
            np.testing.assert_equal(dict(from_python), dict(from_command))


def test_an_unsupported_export_format_is_refused_before_any_work(textures):
    with pytest.raises(retinatex.InputError, match=r"`export.*\.csv or \.npz"):
        retinatex.extract(textures, "lbp", export="features.xls")
    assert list(Path().iterdir()) == []


def test_stages_compose_lazily_on_an_opened_dataset(textures, arrays):
    on_maps, _ = retinatex.filters.bf(retinatex.open_images(textures).image)
    histograms = retinatex.descriptors.clbp(on_maps)
    assert isinstance(histograms.data, dask.array.Array)
    expected = [retinatex.descriptors.clbp(retinatex.filters.bf(image)[0]) for image in arrays]
    assert_array_equal(histograms, expected)
