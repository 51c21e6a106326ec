import shutil
from pathlib import Path

import pytest

import retinatex


@pytest.mark.parametrize(
    ("function_name", "keyword"), [("evaluate", "train_per_clas"), ("train", "snr_db"), ("extract", "folds")]
)
def test_a_misspelt_or_inapplicable_keyword_is_refused_before_any_work(textures, function_name, keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        getattr(retinatex, function_name)(textures, "lbp", **{keyword: 3})
    assert not Path("retinatex-store").exists()


def test_extract_refuses_several_noise_draws_before_any_work(textures):
    with pytest.raises(retinatex.InputError, match="one draw"):
        retinatex.extract(textures, "lbp", snr_db=5, repeats=2)
    assert not Path("retinatex-store").exists()


def test_an_error_names_the_keyword_in_python_and_the_flag_on_the_command_line(cli, textures):
    with pytest.raises(retinatex.InputError, match="`folds") as error_info:
        retinatex.evaluate(textures, folds=3, splits=2)
    assert "--" not in str(error_info.value)

    stderr = cli("evaluate {0} --folds 3 --splits 2", textures, status=2).err
    assert "--folds" in stderr
    assert "`folds" not in stderr


def test_an_option_without_effect_is_a_warning_at_the_callers_line(textures):
    with pytest.warns(retinatex.RetinatexWarning, match="`repeats.* has no effect") as records:
        retinatex.evaluate(textures, "lbp", "nearest", splits=1, repeats=3)
    assert [record.filename for record in records] == [__file__]


@pytest.mark.parametrize("function_name", ["extract", "evaluate", "train"])
def test_a_bad_image_is_an_error_or_with_skip_bad_a_warning(textures, function_name):
    shutil.copytree(textures, "data")
    Path("data/class0/empty.png").touch()
    function = getattr(retinatex, function_name)
    with pytest.raises(retinatex.InputError, match="`skip_bad=True`"):
        function("data", "lbp")
    with pytest.warns(retinatex.RetinatexWarning, match="empty.png"):
        function("data", "lbp", skip_bad=True)


def test_predict_warns_about_skipped_images(textures):
    model = retinatex.train(textures, "lbp", "nearest")
    Path("empty.png").touch()
    with pytest.warns(retinatex.RetinatexWarning, match="empty.png"):
        predictions = retinatex.predict(model, ["empty.png", textures / "class0/000.png"], skip_bad=True)
    assert predictions.attrs["skipped"] == ["empty.png"]
    assert predictions.label.values.tolist() == ["class0"]
