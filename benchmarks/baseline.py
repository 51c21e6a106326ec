"""The `bf-lbp` job as one would write it with joblib, scikit-image, SciPy and scikit-learn.

`python benchmarks/baseline.py DATA` takes an Outex suite, or class directories, of which it evaluates
100 splits with half of each class for training.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.feature import local_binary_pattern

# The parameters of the `bf-lbp` recipe.
SIGMAS = (1, 4)
EPSILON = 0.1
POINTS = 16
RADIUS = 2


def apply_bf(image):
    """Return the ON and OFF maps."""
    image = image.astype(np.float32)
    image = (image - image.mean()) / image.std()
    centre, surround = (gaussian_filter(image, sigma, mode="constant", truncate=3) for sigma in SIGMAS)
    response = centre - surround
    return np.where(response >= EPSILON, response, 0), np.where(response <= -EPSILON, -response, 0)


def extract_image_features(image):
    histograms = []
    for filtered_map in apply_bf(image):
        with warnings.catch_warnings(action="ignore"):  # scikit-image warns about floating-point images.
            codes = local_binary_pattern(filtered_map, POINTS, RADIUS, "uniform")
        interior = codes[RADIUS:-RADIUS, RADIUS:-RADIUS]
        histograms.append(np.bincount(interior.astype(int).ravel(), minlength=POINTS + 2) / interior.size)
    return np.concatenate(histograms)


def extract_file_features(path):
    return extract_image_features(np.asarray(Image.open(path).convert("L")))


def evaluate_outex_problem(problem_directory, paths, features):
    """Return the nearest-neighbour accuracy on the problem's predefined split."""
    from sklearn.metrics.pairwise import additive_chi2_kernel

    file_names = [path.name for path in paths]
    train_names, train_labels = np.loadtxt(problem_directory / "train.txt", str, skiprows=1, unpack=True)
    test_names, test_labels = np.loadtxt(problem_directory / "test.txt", str, skiprows=1, unpack=True)
    train_features = features[np.searchsorted(file_names, train_names)]
    test_features = features[np.searchsorted(file_names, test_names)]
    nearest = additive_chi2_kernel(test_features, train_features).argmax(axis=1)
    return np.mean(train_labels[nearest] == test_labels)


def evaluate_random_splits(paths, features):
    """Return the mean nearest-neighbour accuracy over 100 stratified splits."""
    from sklearn.metrics.pairwise import additive_chi2_kernel
    from sklearn.model_selection import StratifiedShuffleSplit

    labels = np.array([path.parent.name for path in paths])
    similarities = additive_chi2_kernel(features)
    accuracies = []
    for train, test in StratifiedShuffleSplit(100, train_size=0.5, random_state=0).split(features, labels):
        nearest = similarities[np.ix_(test, train)].argmax(axis=1)
        accuracies.append(np.mean(labels[train][nearest] == labels[test]))
    return np.mean(accuracies)


def main(root):
    from joblib import Parallel, delayed

    paths = sorted(path for path in root.glob("*/*") if path.suffix in (".ras", ".jpg", ".png", ".pgm"))
    features = np.array(Parallel(n_jobs=-1)(delayed(extract_file_features)(path) for path in paths))
    if (root / "images").is_dir():
        for problem_directory in sorted(root.glob("[0-9]*")):
            print(evaluate_outex_problem(problem_directory, paths, features))
    else:
        print(evaluate_random_splits(paths, features))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
