from pathlib import Path

import pytest

from retinatex._core.text import redact_url


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate absent", "absent"),
        ("evaluate empty", "empty"),
        (
            "evaluate {0} --train-per-class 12",
            "--train-per-class 12 leaves no test sample of the class 'class0', which has 12 images; "
            "use at most 11",
        ),
        ("evaluate {0} --recipe lpb", "Unknown recipe 'lpb'"),
        ("evaluate {0} --classifier svm", "no classifier 'svm'"),
        ("evaluate {0} --folds 3 --splits 2", "--folds"),
        ("evaluate {0} --splits 0", "--splits"),
        ("evaluate {0} --snr nan", "--snr"),
        ("extract {0} --export features.xls", ".csv or .npz"),
        ("run vu-table-0", "vu-table-1"),
        ("predict absent.npz {0}", "absent.npz"),
        ("store list", "no store"),
    ],
)
def test_invalid_input_gives_one_line_and_exit_status_2(cli, textures, command, message):
    Path("empty").mkdir()
    output = cli(command, textures, status=2)
    assert message in output.err
    assert output.err.count("\n") == 1
    assert output.out == ""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate {0} --out list.csv/report", "--out cannot write"),
        ("train {0} --model list.csv/model.npz", "--model cannot write"),
        ("train {0} --model .", "it is a directory"),
        ("train {0} --model {0}/class0/000.png", "named like an image"),
        ("train list.csv --model ./list.csv", "it is also an input"),
        ("extract list.csv --export list.csv", "it is also an input"),
        ("predict {1} {0} --out list.csv", "--out cannot write"),
        ("evaluate {0} --store nonsense://me:secret@location", "nonsense://location"),
        ("evaluate nonsense://location", "nonsense://location"),
        ("run vu-table-3 --data nonsense://location", "nonsense://location"),
    ],
)
def test_an_unusable_location_is_refused_before_any_work(cli, textures, command, message):
    Path("list.csv").write_text("path,label")
    tile_model = Path(__file__).parents[1] / "fixtures/format-1/tiled.npz"
    assert message in cli(command, textures, tile_model, status=2).err
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("list.csv", "path,label")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@host/a.zip?token=1 now", "at https://host/a.zip now"),
        ("s3://KEY:se/cret@bucket/a", "s3://bucket/a"),
        ("zip://a::https://me:secret@host/a.zip", "zip://a::https://host/a.zip"),
        ("http://host:8000/a@2x.png", "http://host:8000/a@2x.png"),
        ("http://[::1]:80/a@2x.png", "http://[::1]:80/a@2x.png"),
    ],
)
def test_redaction_removes_only_the_credentials_and_query_of_a_url(text, expected):
    assert redact_url(text) == expected
