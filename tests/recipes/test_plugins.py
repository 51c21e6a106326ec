import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from retinatex import descriptors
from retinatex.exceptions import InputError
from retinatex.recipes import load_recipe, restore_recipe
from tests.descriptors.mask_cases import apply_mask, generate_blob_mask
from tests.generated import generate_texture
from tests.recipes.builders import create_recipe_table, extract_matrices


@pytest.fixture
def load_with_plugin(tmp_path):
    """A function that writes `source` to custom.py, and loads a recipe table that refers to it."""

    def write_and_load(source, table):
        (tmp_path / "custom.py").write_text(source)
        return load_recipe(table, base_directory=tmp_path)

    return write_and_load


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("image.ravel()", r"must return a \(y, x\) array"),
        ("image * 1e999", "NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_error_names_the_failing_plugin(load_with_plugin, expression, message):
    source = f"def broken(image): return {expression}"
    recipe = load_with_plugin(source, create_recipe_table("lbp", "custom.py:broken"))
    with pytest.raises(InputError, match=f"custom.py:broken.*{message}"):
        _ = recipe.width


def test_plugin_is_not_executed_until_its_width_is_needed(load_with_plugin):
    recipe = load_with_plugin("raise RuntimeError('executed')", create_recipe_table("custom.py:absent"))
    assert recipe.drop_colour_branches().key == recipe.key
    with pytest.raises(InputError, match="RuntimeError: executed"):
        _ = recipe.width


def test_width_limit_applies_to_plugins(load_with_plugin):
    source = "def oversized(image): return [0] * 1_000_001"
    recipe = load_with_plugin(source, create_recipe_table("custom.py:oversized"))
    with pytest.raises(InputError, match="has 1,000,001 features"):
        _ = recipe.width


def test_plugin_whose_width_depends_on_the_image_is_rejected(load_with_plugin):
    source = "def first_row(image): return image[0]"
    recipe = load_with_plugin(source, create_recipe_table("custom.py:first_row"))
    with pytest.raises(InputError, match="same number of maps and features"):
        extract_matrices([recipe], [generate_texture(0, 0)])


def test_plugin_that_modifies_its_input_does_not_affect_other_branches(load_with_plugin):
    source = "def overwrite(image, value):\n    image[:] = value\n    return image[0, :3]"
    plugin = {"name": "custom.py:overwrite", "value": 7}
    recipe = load_with_plugin(source, {"branches": [{"descriptor": plugin}, {"descriptor": "lbp"}]})
    image = generate_texture(0, 0)
    [[row]] = extract_matrices([recipe], [image])
    assert_array_equal(row, [7, 7, 7, *descriptors.lbp(image)])


def test_restoring_a_plugin_requires_its_unchanged_file(load_with_plugin, tmp_path):
    recipe = load_with_plugin("def peak(image): return image.max()", create_recipe_table("custom.py:peak"))
    path = tmp_path / "custom.py"
    assert restore_recipe(recipe.to_dict(), [path]) == recipe
    with pytest.raises(InputError, match="name that file with `plugins`"):
        restore_recipe(recipe.to_dict())
    path.write_text("def peak(image): return image.min()")
    with pytest.raises(InputError, match="no file in `plugins` matches"):
        restore_recipe(recipe.to_dict(), [path])


def test_pickled_recipe_runs_in_another_process_without_the_plugin_file(load_with_plugin, tmp_path):
    recipe = load_with_plugin("def peak(image): return image.max()", create_recipe_table("custom.py:peak"))
    assert recipe.width == 1
    (tmp_path / "custom.py").unlink()
    script = (
        "import pickle, sys; from retinatex.recipes import extract_features; "
        "print(extract_features(*pickle.load(sys.stdin.buffer))[0].features.item())"
    )
    arguments = pickle.dumps(([recipe], [np.full((4, 4), 9, np.uint8)], 1))
    process = subprocess.run([sys.executable, "-c", script], input=arguments, capture_output=True, check=True)
    assert float(process.stdout) == 9


IMAGE = generate_texture(0, 0)
MASK = generate_blob_mask(0, IMAGE.shape)


def test_plugin_receives_the_mask(load_with_plugin):
    source = (
        "from retinatex import descriptors\n"
        "def describe(image, mask):\n"
        "    return [mask.sum(), image[~mask].sum(), *descriptors.lbp(image, mask=mask)]"
    )
    recipe = load_with_plugin(source, create_recipe_table("custom.py:describe"))
    [rows] = extract_matrices([recipe], [apply_mask(IMAGE, MASK), IMAGE])
    assert_array_equal(rows[0], [MASK.sum(), 0, *descriptors.lbp(IMAGE, mask=MASK)])
    assert_array_equal(rows[1], [IMAGE.size, 0, *descriptors.lbp(IMAGE)])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def process(image): return image", "parameter named mask"),
        ("def process(image, mask): return image[1:]", "must return a numpy.ma.MaskedArray"),
    ],
)
def test_plugin_that_cannot_honour_a_mask_refuses_it(load_with_plugin, source, message):
    recipe = load_with_plugin(source, create_recipe_table("lbp", "custom.py:process"))
    with pytest.raises(InputError, match=message):
        extract_matrices([recipe], [apply_mask(IMAGE, MASK)])


def test_filter_plugin_can_return_its_own_mask(load_with_plugin):
    source = "import numpy as np\ndef crop(image, mask): return np.ma.MaskedArray(image, ~mask)[9:]"
    recipe = load_with_plugin(source, create_recipe_table("lbp", "custom.py:crop"))
    [[row]] = extract_matrices([recipe], [apply_mask(IMAGE, MASK)])
    assert_array_equal(row, descriptors.lbp(IMAGE[9:], mask=MASK[9:]))


def test_a_recipe_parameter_named_mask_keeps_its_value(load_with_plugin):
    table = create_recipe_table({"name": "custom.py:echo", "mask": 3})
    recipe = load_with_plugin("def echo(image, mask): return mask", table)
    assert extract_matrices([recipe], [IMAGE])[0].item() == 3


def test_plugin_receives_all_channels(load_with_plugin):
    source = "def first_pixel(image, channels): return channels[0, 0]"
    recipe = load_with_plugin(source, create_recipe_table("custom.py:first_pixel"))
    bands = np.dstack([IMAGE + index for index in range(5)])
    [rows] = extract_matrices([recipe], [bands[..., :3], IMAGE])
    assert_array_equal(rows, [bands[0, 0, :3], [IMAGE[0, 0]] * 3])
    expanded = recipe.expand_channels(5)
    assert len(expanded.branches) == 2
    assert_array_equal(extract_matrices([expanded], [bands])[0][0, -5:], bands[0, 0])


def write_local_modules(directory, value):
    sources = {
        "custom.py": "import local_package.outer\ndef get_value(image): return local_package.outer.read()",
        "local_package/__init__.py": "",
        "local_package/outer.py": "def read():\n    from . import inner\n    return inner.VALUE",
        "local_package/inner.py": "from local_namespace.constants import VALUE",
        "local_namespace/constants.py": f"VALUE = {value}",
    }
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    return load_recipe(create_recipe_table("custom.py:get_value"), base_directory=directory)


def test_local_modules_are_hashed_and_shipped_with_the_plugin(tmp_path):
    first, second = write_local_modules(tmp_path, 1), write_local_modules(tmp_path, 2)
    assert first.key != second.key
    assert second.key == write_local_modules(tmp_path / "copy", 2).key
    with pytest.raises(InputError, match="local modules"):
        restore_recipe(first.to_dict(), [tmp_path / "custom.py"])
    for path in list(tmp_path.rglob("*.py")):
        path.unlink()
    matrices = extract_matrices(pickle.loads(pickle.dumps([first, second])), [IMAGE])
    assert [matrix.item() for matrix in matrices] == [1, 2]
    assert "local_package" not in sys.modules


def test_plugin_can_import_the_installed_package_that_it_is_named_after(tmp_path):
    (tmp_path / "numpy.py").write_text("import numpy\ndef peak(image): return numpy.max(image)")
    recipe = load_recipe(create_recipe_table("numpy.py:peak"), base_directory=tmp_path)
    assert extract_matrices([recipe], [IMAGE])[0].item() == IMAGE.max()


def test_plugin_versions_of_the_first_release_remain_valid(load_with_plugin, tmp_path):
    source = "import json, numpy\ndef peak(image): return image.max()"
    recipe = load_with_plugin(source, create_recipe_table("custom.py:peak"))
    assert recipe.branches[0].descriptor.version == hashlib.sha256(source.encode()).hexdigest()
    recipe, path = write_local_modules(tmp_path, 1), tmp_path / "custom.py"
    table = recipe.to_dict()
    table["branches"][0]["descriptor"]["version"] = hashlib.sha256(path.read_bytes()).hexdigest()
    assert restore_recipe(table, [path]) == recipe
