"""Accuracy on the benchmark datasets, compared with Vu et al.'s Table 3 and with the documented results."""

import pytest

# Accuracy in percent on Outex TC10, from Vu et al.'s Table 3.
PUBLISHED_TC10_ACCURACY = {
    "lbp": pytest.approx(89.40, abs=0.3),
    "clbp": pytest.approx(97.89, abs=0.3),
    "bf-lbp": pytest.approx(97.73, abs=0.1),
    "bf-clbp": pytest.approx(99.35, abs=0.1),
}


def test_the_named_recipes_reproduce_the_published_accuracy_on_outex(benchmark_data, cli):
    outex = benchmark_data("Outex_TC_00010.tar.gz")
    recipe_options = " ".join(f"--recipe {name}" for name in PUBLISHED_TC10_ACCURACY)
    rows = cli(f"evaluate {{0}} --classifier nearest --json {recipe_options}", outex).json["results"]
    assert {row["recipe"]: 100 * row["accuracy"] for row in rows} == PUBLISHED_TC10_ACCURACY


@pytest.mark.parametrize(
    ("options", "min_accuracy", "max_accuracy"),
    [("--recipe bf-clbp --classifier nearest", 0.94, 0.965), ("", 0.994, 1)],
)
def test_accuracy_over_100_splits_of_kth_tips(benchmark_data, cli, options, min_accuracy, max_accuracy):
    kth_tips = benchmark_data("KTH_TIPS.zip")
    [row] = cli(f"evaluate {{0}} --train-per-class 40 --json {options}", kth_tips).json["results"]
    assert row["runs"] == 100
    assert min_accuracy <= row["accuracy"] <= max_accuracy
