import shutil

import numpy as np
import pytest
from PIL import Image

from retinatex.datasets import DatasetOptions, load_prediction_samples, mask_pairing
from retinatex.exceptions import InputError
from tests.datasets.layout_files import load_labeled
from tests.generated import generate_texture

Y, X = np.mgrid[:64, :64]
DISC = ((Y - 30) ** 2 + (X - 28) ** 2 < 400).astype(np.uint8) * 255


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_pairs(directory, image_template, mask_template, classes=("linen", "wool"), mask=DISC):
    """Write three images per class with their masks, and return the mask of each image."""
    mask_of = {}
    for kind, label in enumerate(classes):
        for index in range(3):
            image_path = image_template.format(label=label, index=index)
            write_image(directory / image_path, generate_texture(kind, index, 64))
            mask_of[image_path] = mask_template.format(label=label, index=index)
            if mask_template:
                write_image(directory / mask_of[image_path], mask)
    return mask_of


def get_masks(samples):
    return dict(zip(samples.path, samples.mask_path, strict=True))


@pytest.mark.parametrize("classes", [("linen", "wool"), ("mask", "no_mask")])
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/{index}.png", "{label}/{index}_mask.png"),
        ("{label}/{index}.jpg", "{label}/{index}-Segmentation.png"),
        ("{label}/{index}.jpg", "{label}/{index}.png"),
        ("{label}/{index}.png", "{label}/{index}_bin.png"),
        ("{label}/img_{index}.png", "{label}/mask_{index}.png"),
        ("{label}/img_{index}.png", "{label}/msk_{index}.png"),
        ("{label}/{index}.jpg", "{label}/{index}.jpg_mask.png"),
        ("{label}/{index}.ome.tif", "{label}/{index}_mask.png"),
        ("{label}/{index}.ome.tif", "{label}/{index}_mask.ome.tif"),
        ("{label}/{index}.jpg", "masks/{label}/{index}.jpg.png"),
        ("{label}/a{index}.png", "{label}/a{index}_lesion_mask.png"),
        ("{label}/a{index}.png", "{label}/a{index}_gtFine_labelIds.png"),
        ("{label}/a{index}.png", "{label}/a{index}m.png"),
        ("{label}/{index}.png", "outlines/{label}/{index}.png"),
        ("{label}/{index}.png", "{label}/binary/{index}.png"),
        ("{label}/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{index}.png", "masks/{label}/{index}.png"),
        ("{label}/{label}{index}.png", "masks/{label}{index}.png"),
        ("{label}/images/{index}.png", "{label}/masks/{index}.png"),
        ("image/{label}/{index}.jpg", "mask/{label}/{index}.jpg"),
        ("images/{label}/{index}.jpg", "outlines/{label}/{index}.png"),
        ("{label}_images/{label}{index}.png", "Mask_images/{label}{index}_mask1.png"),
        ("train/{label}/{index}.png", "ground_truth/{label}/{index}_mask.png"),
    ],
)
def test_masks_are_attached_and_are_not_samples(tmp_path, classes, image, mask):
    mask_of = write_pairs(tmp_path, image, mask, classes)
    samples = load_labeled(tmp_path)
    assert get_masks(samples) == mask_of
    assert {label.removesuffix("_images") for label in samples.label} == set(classes)
    assert dict(samples.ignored_files) == {
        mask: f"it is the mask of {path}" for path, mask in mask_of.items()
    }
    assert (any(samples.group), samples.applies_masks, samples.warnings) == (False, False, ())


@pytest.mark.parametrize(
    "pixels",
    [
        DISC // 255,
        DISC > 0,
        (X // 9 + Y // 20).astype(np.uint16),
        np.dstack([DISC, DISC[::-1], 0 * DISC]),
        0 * DISC,
    ],
    ids=["ones", "bits", "labels", "colours", "empty"],
)
def test_label_images_are_recognized(tmp_path, pixels):
    mask_of = write_pairs(tmp_path, "{label}/{index}.jpg", "{label}/{index}.png", mask=pixels)
    assert get_masks(load_labeled(tmp_path)) == mask_of


@pytest.mark.parametrize("name", ["mask", "masks", "labels"])
@pytest.mark.parametrize("image", ["{label}/{index}.png", "{label}/{label}_{index}.png"])
def test_a_class_called_mask_stays_a_class(tmp_path, name, image):
    mask_of = write_pairs(tmp_path, image, "", (name, "wool"))
    assert get_masks(load_labeled(tmp_path)) == mask_of


def test_classes_of_binary_images_stay_classes(tmp_path):
    for label in "discs", "mask":
        for index in range(3):
            write_image(tmp_path / label / f"{index}.png", DISC)
    assert len(load_labeled(tmp_path)) == 6


def test_a_photograph_named_like_a_mask_is_a_sample(tmp_path):
    write_pairs(tmp_path, "{label}/{index}.png", "{label}/{index}_mask.png", mask=generate_texture(0, 9, 64))
    samples = load_labeled(tmp_path)
    assert (len(samples), "named like masks" in samples.warnings[0]) == (12, True)


def test_a_dataset_without_candidates_is_not_decoded(textures, monkeypatch):
    monkeypatch.setattr(mask_pairing, "has_mask_content", lambda *_: pytest.fail("An image was decoded."))
    assert len(load_labeled(textures)) == 36


def test_a_collection_of_anomaly_datasets_has_no_mask_samples(tmp_path):
    for directory in "train/good", "test/good":
        write_pairs(tmp_path, f"{{label}}/{directory}/{{index}}.png", "")
    mask_of = write_pairs(
        tmp_path, "{label}/test/cut/{index}.png", "{label}/ground_truth/cut/{index}_mask.png"
    )
    samples = load_labeled(tmp_path)
    assert {path: mask for path, mask in get_masks(samples).items() if mask} == mask_of
    assert (len(samples), set(samples.label), any(samples.group)) == (18, {"linen", "wool"}, False)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_masks_are_recognized_in_archives(tmp_path, monkeypatch, archive_format):
    monkeypatch.chdir(tmp_path)
    mask_of = write_pairs(tmp_path / "set", "image/{label}/{index}.jpg", "mask/{label}/{index}.jpg")
    samples = load_labeled(shutil.make_archive("set", archive_format, tmp_path, "set"), masks=True)
    assert (get_masks(samples), samples.applies_masks) == (mask_of, True)
    assert (samples.source.mask_members[:, 0] >= 0).all()


@pytest.mark.parametrize("apply", [False, True])
@pytest.mark.parametrize("pattern", ["linen", "linen/*.png"])
def test_prediction_omits_masks(tmp_path, pattern, apply):
    write_pairs(tmp_path, "{label}/{index}.png", "{label}/{index}_mask.png")
    [samples] = load_prediction_samples(sorted(tmp_path.glob(pattern)), DatasetOptions(masks=apply), ".")
    assert [path[-10:] for path in samples.mask_path] == [f"{index}_mask.png" for index in range(3)]
    assert samples.applies_masks == apply


@pytest.mark.parametrize("mask", ["images/{label}/{index}_mask.png", "masks/{label}/{index}.png"])
def test_the_mask_of_a_single_file_is_found_around_it(tmp_path, mask):
    mask_of = write_pairs(tmp_path, "images/{label}/{index}.png", mask)
    file, expected = tmp_path / "images/wool/1.png", [str(tmp_path / mask_of["images/wool/1.png"])]
    [samples] = load_prediction_samples(file, DatasetOptions(masks=True), ".")
    assert samples.mask_path.tolist() == expected


def test_missing_masks_are_never_silent(tmp_path):
    write_pairs(tmp_path, "{label}/{index}.png", "{label}/{index}_mask.png")
    (tmp_path / "wool/0_mask.png").unlink()
    samples = load_labeled(tmp_path, masks=True)
    assert (len(samples), samples.warnings) == (5, ("Images without a mask file are left out: wool/0.png.",))
    [samples] = load_prediction_samples(tmp_path, DatasetOptions(masks=True), ".")
    assert (len(samples), "described whole: wool/0.png" in samples.warnings[0]) == (6, True)

    for index in 1, 2:
        (tmp_path / f"wool/{index}_mask.png").unlink()
    with pytest.raises(InputError, match="0% of the images of the class 'wool'"):
        load_labeled(tmp_path, masks=True)
    with pytest.raises(InputError, match=r"no image of .* has a mask file"):
        load_prediction_samples(tmp_path / "wool", DatasetOptions(masks=True), ".")


def test_several_masks_of_one_image_are_refused_only_if_they_apply(tmp_path):
    write_pairs(tmp_path, "{label}/{index}.png", "{label}/{index}_mask.png")
    write_image(tmp_path / "wool/0_mask_1.png", DISC)
    write_image(tmp_path / "wool/7_mask.png", DISC)
    assert len(load_labeled(tmp_path)) == 6
    with pytest.raises(InputError, match=r"wool/0_mask\.png, wool/0_mask_1\.png"):
        load_labeled(tmp_path, masks=True)


def test_a_mask_without_its_image_is_not_attached_to_another_class(tmp_path):
    mask_of = write_pairs(tmp_path, "{label}/{index}.png", "{label}/{index}_mask.png")
    (tmp_path / "wool/0.png").unlink()
    del mask_of["wool/0.png"]
    assert get_masks(load_labeled(tmp_path, masks=True)) == mask_of


def test_the_ids_of_a_manifest_resolve_to_images_and_not_to_masks(tmp_path):
    mask_of = write_pairs(tmp_path, "images/{label}{index}.jpg", "masks/{label}{index}.png")
    rows = (f"{label}{index},{label}\n" for label in ("linen", "wool") for index in range(3))
    (tmp_path / "train.csv").write_text("id,label\n" + "".join(rows))
    for data in tmp_path, tmp_path / "train.csv":
        assert get_masks(load_labeled(data, masks=True)) == mask_of


def test_a_file_named_only_mask_belongs_to_the_image_beside_it(tmp_path):
    mask_of = write_pairs(tmp_path, "{label}/case{index}/scan.png", "{label}/case{index}/mask.png")
    assert get_masks(load_labeled(tmp_path)) == mask_of


@pytest.mark.parametrize(
    "mask", ["{label}/z{index}_mask.png", "{label}/masks/z{index}.png", "masks/{label}/z{index}.png"]
)
def test_masks_whose_names_match_no_image_are_not_samples(tmp_path, mask):
    mask_of = write_pairs(tmp_path, "{label}/{index}.png", mask)
    samples = load_labeled(tmp_path)
    assert get_masks(samples) == dict.fromkeys(mask_of, "")
    assert set(dict(samples.ignored_files)) == set(mask_of.values())


def test_binary_images_in_a_subdirectory_of_binary_images_are_samples(tmp_path):
    for path in "disc/1.png", "disc/more/1.png", "ring/1.png", "ring/more/1.png":
        write_image(tmp_path / path, DISC)
    assert len(load_labeled(tmp_path)) == 4
