"""Synthetic results with the shapes of real experiments."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from retinatex.datasets import DatasetOptions, SampleTable, hash_samples, load_samples
from retinatex.experiments.results import RunResult, TrialResult
from retinatex.model_selection.groups import SplitGroups, SplitUnit
from retinatex.model_selection.metrics import CrossValidationPredictions, Metrics
from retinatex.model_selection.splits import SplitSet
from retinatex.recipes import load_recipe

SUITES = ("TC10", "TC12t", "TC12h")
METHODS = ("LBP", "LTP", "CLBP_S/M", "CLBC_S/M", "CLBP_S/M/C", "SIFT")

load_cached_recipe = cache(load_recipe)


def create_result(axes, accuracy=0.9, *, dataset="rocks", published=None, gain=None, **metric_values):
    """Create a result without predictions, as a mean over an axis is."""
    metrics = Metrics(
        runs=1,
        accuracy=accuracy,
        std=0,
        balanced_accuracy=accuracy,
        interval_low=None,
        interval_high=None,
        split_unit=None,
        test_units=None,
        left_out=None,
    )
    recipe = load_cached_recipe("lbp")
    return TrialResult(
        identity={"dataset": dataset, "recipe": "lbp", "classifier": "nearest", "snr_db": None},
        axes=axes,
        metrics=replace(metrics, **metric_values),
        settings={"recipe": recipe.to_dict(), "protocol": {"splits": 10, "seed": 7}},
        samples=SampleTable.from_paths([]),
        recipe=recipe,
        predictions=None,
        published=published,
        gain=gain,
    )


def add_predictions(result, samples, wrong_labels, *, recipe="bf-lbp", untested_rows=()):
    """Test each sample four times. `wrong_labels` maps rows to the class predicted in three of those."""
    class_names, true_labels = np.unique(samples.label.tolist(), return_inverse=True)
    modal_labels = true_labels.copy()
    modal_labels[list(wrong_labels)] = list(wrong_labels.values())
    all_rows = np.arange(len(samples))
    test_rows = np.setdiff1d(all_rows, untested_rows)
    groups = SplitGroups(all_rows, SplitUnit.IMAGE)
    split_set = SplitSet(class_names.tolist(), true_labels, groups, [(all_rows[:0], test_rows)])
    predictions = CrossValidationPredictions(split_set)
    for labels in (true_labels, modal_labels, modal_labels, modal_labels):
        predictions = predictions.add_repeat(labels[test_rows])
    return replace(result, samples=samples, recipe=load_cached_recipe(recipe), predictions=predictions)


def create_run_result(results, **fields):
    return RunResult("A trial", sample_count=36, results=tuple(results), **fields)


def expand_grid(**axes):
    """List every combination of the values of `axes`, with the last axis varying fastest."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def load_hashed_samples(directory, **options):
    samples = load_samples(
        str(directory), DatasetOptions(**options), require_labels=True, repack_directory=str(directory)
    )
    return hash_samples(samples)


def create_noise_sweep(methods=METHODS):
    results = []
    for axes in expand_grid(
        suite=SUITES, filter=("none", "BF"), method=methods, snr_db=(30, 15, 10, 5, 4, 3)
    ):
        sensitivity = (1 + methods.index(axes["method"])) * (0.15 if axes["filter"] == "BF" else 0.5)
        accuracy = 0.99 - sensitivity * (0.04 + 0.6 / axes["snr_db"]) - 0.02 * SUITES.index(axes["suite"])
        metrics = {
            "runs": 10,
            "std": 0.004,
            "interval_low": accuracy - 0.01,
            "interval_high": accuracy + 0.01,
        }
        results.append(create_result(axes, accuracy, published=accuracy - 0.005, **metrics))
    return results


def create_parameter_search(methods=METHODS[:2]):
    """Create baselines, a grid whose gain peaks at σ1 = 1.25 and σ2 = 5, and the means of that grid."""

    def generate_grid_results(suites, epsilons):
        parameters = {
            "filter.sigma1": (0.5, 0.75, 1, 1.25, 1.5),
            "filter.sigma2": (2, 3, 4, 5, 6),
            "filter.epsilon": epsilons,
        }
        for axes in expand_grid(suite=suites, method=methods, **parameters):
            gain = 0.08 - 0.1 * (axes["filter.sigma1"] - 1.25) ** 2 - 0.004 * (axes["filter.sigma2"] - 5) ** 2
            gain -= 0.03 * methods.index(axes["method"])
            yield create_result(axes, 0.85 + gain, gain=gain)

    epsilons = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
    baselines = [create_result(axes, 0.85) for axes in expand_grid(suite=SUITES, method=methods)]
    means = generate_grid_results(["mean"], (*epsilons, "mean"))
    return [*baselines, *generate_grid_results(SUITES, epsilons), *means]
