"""Slow NumPy implementations of the pattern descriptors, written from their definitions."""

import math

import numpy as np


def compute_differences(image, points, radius):
    """Return the bilinearly interpolated (neighbour, y, x) differences from the centre, and the centres."""
    image = np.asarray(image, float)
    margin = math.ceil(radius)
    y, x = np.mgrid[margin : image.shape[0] - margin, margin : image.shape[1] - margin]
    differences = np.zeros((points, *y.shape))
    for neighbour in range(points):
        angle = 2 * np.pi * neighbour / points
        dy, dx = np.round(radius * np.array([-np.sin(angle), np.cos(angle)]), 9)
        for row in {math.floor(dy), math.ceil(dy)}:
            for column in {math.floor(dx), math.ceil(dx)}:
                weight = (1 - abs(dy - row)) * (1 - abs(dx - column))
                differences[neighbour] += weight * (image[y + row, x + column] - image[y, x])
    return differences, image[y, x]


def encode_bits(bits, code="riu2"):
    """Return the label of each pixel, and the number of labels."""
    points = len(bits)
    one_counts = bits.sum(axis=0)
    if code == "count":
        return one_counts, points + 1
    transition_counts = (bits != np.roll(bits, 1, axis=0)).sum(axis=0)
    return np.where(transition_counts <= 2, one_counts, points + 1), points + 2


def compute_histogram(*parts):
    """Concatenate one joint histogram for each list of (labels, label count) pairs."""
    joint_histograms = []
    for part in parts:
        samples = [labels.ravel() for labels, _ in part]
        edges = [np.arange(label_count + 1) for _, label_count in part]
        joint_histograms.append(np.histogramdd(samples, edges)[0].ravel())
    counts = np.concatenate(joint_histograms)
    return counts / counts.sum()


def compute_clbp(image, points, radius, scheme, code="riu2"):
    differences, centres = compute_differences(image, points, radius)
    components = {
        "S": encode_bits(differences >= 0, code),
        "M": encode_bits(np.abs(differences) >= np.abs(differences).mean(), code),
        "C": ((centres >= np.mean(image, dtype=float)).astype(int), 2),
    }
    parts = [[components[name] for name in part.split("/")] for part in scheme.split("_")]
    return compute_histogram(*parts)


def compute_ltp(image, points, radius, threshold):
    differences, _ = compute_differences(20 * (image - image.mean()) / image.std(), points, radius)
    return compute_histogram(
        [encode_bits(differences >= threshold)], [encode_bits(differences <= -threshold)]
    )


def compute_lbp_hf(bits):
    points = len(bits)
    patterns = bits.reshape(points, -1).T

    def compute_fraction(pattern):
        return (patterns == pattern).all(axis=1).mean()

    uniform_fractions = [
        [compute_fraction(np.roll(np.arange(points) < one_count, rotation)) for rotation in range(points)]
        for one_count in range(1, points)
    ]
    constant_fractions = [compute_fraction(False), compute_fraction(True)]
    nonuniform_fraction = 1 - np.sum(uniform_fractions) - sum(constant_fractions)
    return np.r_[np.abs(np.fft.rfft(uniform_fractions)).ravel(), constant_fractions, nonuniform_fraction]
