"""The plain-language summary that opens the HTML page."""

from collections.abc import Sequence

from retinatex.experiments.results import TrialResult
from retinatex.model_selection.groups import SplitUnit
from retinatex.model_selection.metrics import compute_class_metrics
from retinatex.report.formatting import format_p_value
from retinatex.report.grouping import find_varying_columns, get_group_key

_SIGNIFICANCE_LEVEL = 0.05
_UNIT_NOUNS: dict[str | None, str] = {
    SplitUnit.GROUP.value: "groups",
    SplitUnit.REGION.value: "regions",
    SplitUnit.IMAGE_OR_REGION.value: "images or regions",
}


def summarize_results(results: Sequence[TrialResult]) -> list[str]:
    """Describe the most accurate result on clean images, or under noise if none is clean, in sentences."""
    if not results:
        return []
    # The best of a dataset's predefined splits overstates the accuracy, so their mean takes precedence.
    best = max(
        results,
        key=lambda result: (
            bool(result.predictions or result.split_predictions),
            result.settings.get("noise") is None,
            bool(result.split_predictions),
            result.metrics.accuracy,
        ),
    )
    return [
        *_describe_accuracy(best, results),
        *_describe_groups(best),
        *_describe_weakest_class(best),
        *_describe_comparison(best),
    ]


def format_result_name(result: TrialResult, results: Sequence[TrialResult]) -> str:
    """Name `result` by its axes, and by the columns that distinguish it from the other `results`."""
    columns = list(dict.fromkeys([*result.axes, *find_varying_columns(results)])) or ["recipe", "classifier"]
    values = get_group_key(result, columns)
    return ", ".join(f"{column} = {value}" for column, value in zip(columns, values, strict=True) if value)


def _describe_accuracy(result: TrialResult, results: Sequence[TrialResult]) -> list[str]:
    metrics, name = result.metrics, format_result_name(result, results)
    subject = f"The method ({name})"
    if len(results) > 1:
        has_noise = any(other.settings.get("noise") for other in results)
        scope = " on clean images" if has_noise and result.settings.get("noise") is None else ""
        subject = f"The most accurate result{scope} ({name})"
    noun = "tiles" if result.samples.is_tiled else "images"
    sentence = f"{subject} labels {metrics.accuracy:.1%} of held-out {noun} correctly"
    if metrics.interval_low is not None and metrics.interval_high is not None:
        sentence += f", with a 95% interval of {metrics.interval_low:.1%} to {metrics.interval_high:.1%}"
    sentences = [f"{sentence}."]

    if metrics.chance is not None:
        sentences.append(f"Always predicting the largest class would give {metrics.chance:.1%}.")
        if (metrics.interval_low or metrics.accuracy) <= metrics.chance:
            sentences[-1] += " The result is not clearly better than that."
    if metrics.test_samples is not None:
        runs = "one run" if metrics.runs == 1 else f"{metrics.runs:,} runs"
        sentences.append(f"{metrics.test_samples:,} distinct {noun} were tested, in {runs}.")
    return sentences


def _describe_groups(result: TrialResult) -> list[str]:
    metrics = result.metrics
    if metrics.group_accuracy is None or metrics.test_units is None:
        return []
    noun = _UNIT_NOUNS.get(metrics.split_unit, "images")
    return [
        f"They belong to {metrics.test_units:,} {noun}, none of which is on both sides of a split. "
        f"A majority vote within each is correct for {metrics.group_accuracy:.1%}."
    ]


def _describe_weakest_class(result: TrialResult) -> list[str]:
    class_metrics = compute_class_metrics(result.predictions) if result.predictions else []
    recalls = {metrics.label: metrics.recall for metrics in class_metrics if metrics.recall is not None}
    if len(set(recalls.values())) < 2:
        return []
    label = min(recalls, key=recalls.__getitem__)
    return [f"The class with the lowest recall is “{label}”, at {recalls[label]:.1%}."]


def _describe_comparison(result: TrialResult) -> list[str]:
    if result.comparison is None or result.comparison.p_value is None:
        return []
    p_value, reference_name = result.comparison.p_value, result.comparison.compared_with
    verdict = "significant" if p_value < _SIGNIFICANCE_LEVEL else "not significant"
    return [
        f"The difference from the reference ({reference_name}) is {verdict} at the {_SIGNIFICANCE_LEVEL:.0%} "
        f"level (p-value {format_p_value(p_value)}, not corrected for the number of methods)."
    ]
