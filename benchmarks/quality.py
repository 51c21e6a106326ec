"""What accuracy does not show about the defaults: calibration, novelty, rare classes and the low-rank fit."""

import numpy as np
from sklearn.metrics import roc_auc_score

import retinatex
from benchmarks.images import list_available_datasets
from retinatex.classifiers import KernelRidge, TrainingSet, call_eagerly
from retinatex.recipes import load_recipe

SPLIT_COUNT = 20
CALIBRATION_BIN_COUNT = 15
KNOWN_CLASS_FRACTION = 0.7
NOVELTY_TRAIN_PER_CLASS = {"KTH_TIPS": 40, "UIUC": 20}


def benchmark_quality(data_root, work_directory):
    generator = np.random.default_rng(2027)
    store = work_directory / "store"
    for dataset in list_available_datasets(data_root, "KTH_TIPS", "UIUC"):
        extracted = retinatex.extract(dataset, store=store)
        features = extracted.to_numpy()
        _, labels = np.unique(extracted.label, return_inverse=True)
        for train_per_class in 5, 20:
            summary = measure_calibration(features, labels, train_per_class, generator)
            yield {"what": f"{dataset.name}, {train_per_class} per class", "figures": summary}
        train_per_class = NOVELTY_TRAIN_PER_CLASS[dataset.name]
        summary = measure_novelty(features, labels, train_per_class)
        yield {"what": f"{dataset.name}, {train_per_class} per class, 30% held out", "figures": summary}
        if dataset.name == "KTH_TIPS":
            summary = measure_rare_class_recall(features, labels, generator)
            yield {"what": "KTH_TIPS, three classes of 3 and seven of 60", "figures": summary}
    for dataset in list_available_datasets(data_root, "KTH_TIPS"):
        yield compare_low_rank_with_exact(dataset, store)


def predict_random_split(features, labels, train_counts, generator):
    """Train on `train_counts` images of each class; return the other images' predictions and labels."""
    is_train = np.zeros(len(labels), bool)
    for label, count in enumerate(train_counts):
        is_train[generator.choice(np.flatnonzero(labels == label), count, replace=False)] = True
    layout = load_recipe("retina", False).layout
    training_set = TrainingSet(features, labels, np.arange(len(labels)), len(train_counts), layout)
    fitted_arrays = KernelRidge().fit(training_set.take(np.flatnonzero(is_train)), call_eagerly, seed=0)
    return KernelRidge().predict(fitted_arrays, features[~is_train]), labels[~is_train]


def measure_novelty(features, labels, train_per_class):
    generator = np.random.default_rng(2028)
    class_count = labels.max() + 1
    figures = []
    for _ in range(SPLIT_COUNT):
        is_trained = generator.permutation(class_count) < round(KNOWN_CLASS_FRACTION * class_count)
        predictions, test_labels = predict_random_split(
            features, labels, is_trained * train_per_class, generator
        )
        is_known = is_trained[test_labels]
        auroc = roc_auc_score(~is_known, predictions.novelty)
        figures.append((auroc, predictions.unknown[is_known].mean(), predictions.unknown[~is_known].mean()))
    auroc, known_share, held_out_share = np.mean(figures, axis=0)
    return (
        f"AUROC {auroc:.3f}; flagged {known_share:.1%} of known and {held_out_share:.1%} of held-out classes"
    )


def compute_calibration_error(confidence, is_correct):
    """Compute the expected calibration error over bins of equal width."""
    bin_indices = (CALIBRATION_BIN_COUNT * confidence).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
    return np.abs(np.bincount(bin_indices, confidence - is_correct)).sum() / len(is_correct)


def measure_calibration(features, labels, train_per_class, generator):
    train_counts = [train_per_class] * (labels.max() + 1)
    confidences, correctness, errors, aurocs = [], [], [], []
    for _ in range(SPLIT_COUNT):
        predictions, test_labels = predict_random_split(features, labels, train_counts, generator)
        confidence = predictions.confidence
        is_correct = predictions.label_indices == test_labels
        confidences.append(confidence)
        correctness.append(is_correct)
        errors.append(compute_calibration_error(confidence, is_correct))
        if not is_correct.all():
            aurocs.append(roc_auc_score(is_correct, confidence))
    confidence, is_correct = np.concatenate(confidences), np.concatenate(correctness)
    return (
        f"calibration error {compute_calibration_error(confidence, is_correct):.3f} pooled, "
        f"{np.mean(errors):.3f} per model; AUROC {roc_auc_score(is_correct, confidence):.3f} pooled, "
        f"{np.mean(aurocs):.3f} per model"
    )


def measure_rare_class_recall(features, labels, generator):
    rare_recalls, common_recalls = [], []
    for _ in range(2 * SPLIT_COUNT):
        train_counts = generator.permutation([3] * 3 + [60] * 7)
        predictions, test_labels = predict_random_split(features, labels, train_counts, generator)
        is_correct = predictions.label_indices == test_labels
        recall = np.bincount(test_labels, is_correct) / np.bincount(test_labels)
        rare_recalls.append(recall[train_counts == 3].mean())
        common_recalls.append(recall[train_counts == 60].mean())
    return (
        f"recall {np.mean(rare_recalls):.2%} for the rare classes, "
        f"{np.mean(common_recalls):.2%} for the others"
    )


def compare_low_rank_with_exact(dataset, store):
    classifiers = ["kernel", {"name": "kernel", "exact_rows": 20_000}]
    results = retinatex.evaluate(
        dataset, classifier=classifiers, tile=64, splits=2, skip_bad=True, store=store
    )
    low_rank_accuracy, exact_accuracy = results.accuracy.to_numpy()
    return {
        "what": f"{dataset.name} as {results.attrs['images']:,} tiles, half for training",
        "figures": f"accuracy {low_rank_accuracy:.2%} low-rank, {exact_accuracy:.2%} exact",
    }
