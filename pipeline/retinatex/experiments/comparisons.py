"""The choice of a reference for each result, and its gain and p-value against that reference."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

from retinatex.datasets import SampleTable
from retinatex.experiments.results import Comparison, TrialResult
from retinatex.model_selection.metrics import CrossValidationPredictions
from retinatex.model_selection.significance import compute_p_value


class _PairingKeys:
    """Computes keys that are equal for results that tested the same images in the same splits."""

    def __init__(self) -> None:
        # A sweep has thousands of results, but few sample tables.
        self._hash_images = lru_cache(maxsize=None)(_hash_images)

    def compute_key(self, result: TrialResult) -> Hashable | None:
        """Return the key of `result`, or None if it has no predictions to pair."""
        split_keys = tuple(predictions.split_set.key for predictions in _list_predictions(result))
        return (result.samples.name, self._hash_images(result.samples), split_keys) if split_keys else None


def compare_with_baselines(
    results: Sequence[TrialResult], baselines: Sequence[TrialResult]
) -> list[TrialResult]:
    """Give each result its gain over the baseline with the same labels on its axes.

    The result also gets a p-value if both were tested on the same splits.
    """
    baselines_by_point = {tuple(baseline.axes.items()): baseline for baseline in baselines}
    axis_sets = dict.fromkeys(tuple(baseline.axes) for baseline in baselines)
    pairing_keys = _PairingKeys()
    compared = []
    for result in results:
        points = (tuple((axis, result.axes.get(axis)) for axis in axes) for axes in axis_sets)
        matches = [baselines_by_point[point] for point in points if point in baselines_by_point]
        if not matches:
            compared.append(result)
            continue
        baseline, comparison = matches[-1], None
        key = pairing_keys.compute_key(result)
        if key is not None and key == pairing_keys.compute_key(baseline):
            comparison = _create_comparison(result, baseline, "baseline")
        gain = result.metrics.accuracy - baseline.metrics.accuracy
        compared.append(replace(result, gain=gain, comparison=comparison))
    return compared


def compare_with_first_methods(results: Sequence[TrialResult]) -> list[TrialResult]:
    """Test each result against the first one that has the same images, splits and degradation.

    The best result is not the reference, because choosing it on the test images would bias the test.
    """
    pairing_keys = _PairingKeys()
    first_indices: dict[Hashable, int] = {}
    compared = list(results)
    for index, result in enumerate(results):
        key = pairing_keys.compute_key(result)
        if key is None:
            continue
        first_index = first_indices.setdefault((key, _describe_condition(result)), index)
        if first_index != index:
            reference = results[first_index]
            comparison = _create_comparison(result, reference, _name_reference(reference, result))
            compared[index] = replace(result, comparison=comparison)
            compared[first_index] = replace(reference, comparison=Comparison(None, None))
    return compared


def _create_comparison(result: TrialResult, reference: TrialResult, reference_name: str) -> Comparison:
    return Comparison(
        compute_p_value(_list_predictions(result), _list_predictions(reference)), reference_name
    )


def _list_predictions(result: TrialResult) -> Sequence[CrossValidationPredictions]:
    return [result.predictions] if result.predictions else result.split_predictions


def _hash_images(samples: SampleTable) -> int:
    return hash((samples.digest.tobytes(), samples.window.tobytes()))


def _describe_condition(result: TrialResult) -> str:
    """Serialize the settings that change the task rather than the method, other than the splits."""
    noise = result.settings["noise"]
    noise_on = result.settings["noise_schedule"]["noise_on"] if noise else None
    return json.dumps([noise, noise_on, result.settings["splits"]["seed"]])


def _name_reference(reference: TrialResult, result: TrialResult) -> str:
    """List the labels of `reference` that `result` does not share, preferring those of the axes."""
    for columns in reference.axes, reference.identity, reference.setting_columns:
        labels = [f"{name} = {value}" for name, value in columns.items() if result.row.get(name) != value]
        if labels:
            return ", ".join(labels)
    return "first result"
