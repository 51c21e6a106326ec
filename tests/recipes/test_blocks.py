"""Blocks in recipe files, and the optional blocks of `retina`."""

import json

import numpy as np
import pytest

import retinatex
from retinatex.exceptions import InputError
from retinatex.recipes import load_recipe, restore_recipe
from retinatex.recipes.layout import FeatureBlock
from tests.generated import generate_texture

BRANCHES = [
    {"descriptor": {"name": "chromaticity", "bins": 2}},
    {"descriptor": "lbp"},
    {"descriptor": "tone"},
]
BLOCKS = [
    {"name": "colour", "branches": [0], "transform": "unit_length"},
    {"name": "tone", "branches": [2], "optional": True},
]
LABELS = np.repeat([0, 1], 20)


def get_block_branch_names(recipe):
    return {block.name: [recipe.branches[index].name for index in block.branches] for block in recipe.blocks}


def test_blocks_reach_the_layout_and_survive_serialization():
    recipe = load_recipe({"branches": BRANCHES, "blocks": BLOCKS})
    assert recipe.layout.blocks == (
        FeatureBlock("colour", ((0, 4),), "unit_length"),
        FeatureBlock("tone", ((22, 151),), is_optional=True),
    )
    for variant in recipe, recipe.drop_colour_branches(), recipe.expand_channels(2):
        assert restore_recipe(json.loads(json.dumps(variant.to_dict()))) == variant


def test_blocks_change_no_feature_key():
    recipe = load_recipe({"branches": BRANCHES})
    assert set(recipe.to_dict()) == {"name", "branches", "views"}
    assert recipe.key == load_recipe({"branches": BRANCHES, "blocks": BLOCKS}).key


def test_blocks_follow_their_branches():
    recipe = load_recipe({"branches": BRANCHES, "blocks": BLOCKS})
    assert get_block_branch_names(recipe.drop_colour_branches()) == {"tone": ["tone"]}
    expected = {"colour": ["spectral"], "tone": ["band0+tone", "band1+tone"]}
    expected |= {"band0": ["band0+lbp"], "band1": ["band1+lbp"]}
    assert get_block_branch_names(recipe.expand_channels(2)) == expected
    assert list(get_block_branch_names(recipe.expand_channels(40))) == ["colour", "tone"]
    recipe = load_recipe({"branches": BRANCHES[1:2], "blocks": [{"name": "texture", "branches": [0]}]})
    assert get_block_branch_names(recipe.expand_channels(1)) == {"texture": ["spectral", "band0+lbp"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"blocks": [{"name": "a", "branches": [3]}]}, "from 0 to 2"),
        ({"blocks": [{"name": "a", "branches": [0]}, {"name": "b", "branches": [0]}]}, "one block only"),
        ({"blocks": [{"name": "a", "branches": [0]}, {"name": "a", "branches": [1]}]}, "distinct names"),
        ({"blocks": [{"name": "a", "branches": [0, 1, 2], "optional": True}]}, "one required block"),
        ({"blocks": [{"name": "a", "branches": [0], "transform": "log"}]}, "transform"),
        ({"blocks": [{"name": "a", "branches": [0, 1]}], "views": [[1]]}, "only some"),
    ],
)
def test_invalid_blocks_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        load_recipe({"branches": BRANCHES, **table})


@pytest.mark.parametrize(
    "convert_image",
    [
        pytest.param(lambda image, label: image // 2 + 20 * label, id="8-bit offset"),
        pytest.param(lambda image, label: (image * (0.8 + 0.1 * label)).astype(np.uint8), id="8-bit gain"),
        pytest.param(lambda image, label: image.astype(np.uint16) + 30_000 + 300 * label, id="16-bit offset"),
        pytest.param(lambda image, label: image / 255 - 0.6 + 0.2 * label, id="signed float"),
        pytest.param(lambda image, label: np.dstack([image // 2 + 20 * label] * 3), id="RGB"),
        pytest.param(lambda image, label: np.rot90(image, label), id="direction"),
    ],
)
def test_classes_that_differ_only_in_brightness_or_direction_are_separated(convert_image):
    images = [
        convert_image(generate_texture(1, seed, 64), label) for seed, label in enumerate(LABELS.tolist())
    ]
    assert float(retinatex.evaluate(images, labels=LABELS, folds=4).accuracy) >= 0.95


# Band 0 shares its block with the spectral statistics of all bands, and needs more images.
@pytest.mark.parametrize(("informative_band", "labels"), [(0, LABELS), (4, LABELS[::2])])
def test_one_informative_band_outweighs_varying_ones(informative_band, labels):
    def generate_band(seed, label, band):
        return generate_texture(label if band == informative_band else (seed + band) % 4, 5 * seed + band, 32)

    images = [
        np.dstack([generate_band(seed, label, band) for band in range(5)])
        for seed, label in enumerate(labels)
    ]
    results = retinatex.evaluate(images, labels=labels, channels="all", splits=5)
    assert float(results.accuracy) >= 0.95


def test_a_model_stays_invariant_where_texture_suffices():
    images = [generate_texture(label, seed, 64) for seed, label in enumerate(LABELS)]
    model = retinatex.train(images, labels=LABELS)
    test_images = [
        np.rot90(generate_texture(label, 100 + seed, 64)) * 0.4 for seed, label in enumerate(LABELS)
    ]
    assert model.predict(test_images).labels.tolist() == LABELS.astype(str).tolist()
