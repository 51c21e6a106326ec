"""The output of `predict`: rows that are printed as they are computed."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from retinatex.api.prediction_stream import PredictionStream
from retinatex.cli.messages import spell_as_flags
from retinatex.cli.printing import print_json, print_status
from retinatex.extraction.selection import SkippedImage, check_skipped_images
from retinatex.io.csv import write_csv
from retinatex.models.inference import PredictionBatch
from retinatex.models.pooling import NO_LABEL

_DECIMAL_DIGITS = 6


class PredictionWriter:
    """Prints a stream of predictions, and counts the samples that received no label."""

    def __init__(self, stream: PredictionStream, with_probabilities: bool) -> None:
        self._stream = stream
        self._with_probabilities = with_probabilities
        self._blank_count = 0
        self._skipped: list[SkippedImage] = []

    def print_predictions(self, as_json: bool) -> None:
        for warning in self._stream.warnings:
            print_status(warning)
        header = [
            "path",
            "label",
            "confidence",
            *("yx" if self._stream.is_tiled else ""),
            "unknown",
            "novelty",
        ]
        if self._with_probabilities:
            header += [f"p_{name}" for name in self._stream.model.labels]
        if not as_json:
            write_csv(sys.stdout, header, (map(_format_csv_value, row) for row in self._generate_rows()))
            return
        predictions = [dict(zip(header, row, strict=True)) for row in self._generate_rows()]
        skipped = [{"path": image.path, "reason": spell_as_flags(image.reason)} for image in self._skipped]
        print_json({"predictions": predictions, "blank": self._blank_count, "skipped": skipped})

    def print_omissions(self, skip_bad: bool) -> None:
        """Report the blank tiles and the bad images. Without `skip_bad`, a bad image is an error."""
        if self._blank_count:
            print_status(f"{self._blank_count:,} blank or no-data samples are left out.")
        for warning in check_skipped_images(self._skipped, skip_bad):
            print_status(warning)

    def _generate_rows(self) -> Iterator[list[Any]]:
        for batch in self._stream.batches:
            self._blank_count += batch.blank_count
            self._skipped += batch.list_skipped_images()
            yield from self._format_batch(batch)
            sys.stdout.flush()  # The next batch may take a while.

    def _format_batch(self, batch: PredictionBatch) -> Iterator[list[Any]]:
        predictions = batch.predictions
        assert predictions.probabilities is not None
        unknown = predictions.unknown.tolist()
        for row, path in enumerate(batch.samples.get_display_paths()):
            if predictions.label_indices[row] == NO_LABEL:
                continue
            label = self._stream.model.labels[predictions.label_indices[row]]
            values = [path, label, _round_number(predictions.confidence[row])]
            if self._stream.is_tiled:
                values += batch.samples.window[row, :2].tolist()
            values += [unknown[row], _round_number(predictions.novelty[row])]
            if self._with_probabilities:
                values += map(_round_number, predictions.probabilities[row].tolist())
            yield values


def _round_number(value: float) -> float | None:
    """Round for printing. NaN, the novelty from some models of format 1, is not valid JSON."""
    return None if math.isnan(value) else round(float(value), _DECIMAL_DIGITS)


def _format_csv_value(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
