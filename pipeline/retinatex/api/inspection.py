"""`inspect`."""

from numpy.typing import ArrayLike

from retinatex._core.types import PathLike
from retinatex.api.docstrings import document_shared_parameters
from retinatex.api.options import Options, create_dataset_spec, create_execution_config
from retinatex.api.types import ChannelsLike, ImagesLike, NearDuplicatePolicy
from retinatex.execution import ExecutorKind
from retinatex.experiments.config import select_options
from retinatex.experiments.inspection import DatasetSummary, inspect_dataset
from retinatex.model_selection.splits import SplitConfig


@document_shared_parameters
def inspect(
    images: ImagesLike,
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    label_from: str | None = None,
    group_from: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    tile: int | None = None,
    stride: int | None = None,
    page: int | None = None,
    channels: ChannelsLike | None = None,
    masks: bool = False,
    near_duplicates: NearDuplicatePolicy | None = None,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: ExecutorKind = "auto",
    memory_limit: str | int | None = None,
) -> DatasetSummary:
    """Find out how a dataset will be read. Only the near-duplicate signatures are computed and stored.

    Parameters
    ----------

    Returns
    -------
    dict
        `samples`, `groups` and `masks` are counts. `classes` and `subsets` map names to counts; `subsets`
        is for the first of `predefined_splits`. `near_duplicates` is a list of lists of paths. `ignored`
        and `skipped` give the path and the reason of each file that is not a sample, and of each bad image.
    """
    return summarize_dataset(images, dict(locals()))


def summarize_dataset(images: ImagesLike, options: Options) -> DatasetSummary:
    spec, split_config = create_dataset_spec(images, options), select_options(options, SplitConfig)
    with create_execution_config(options).open_context() as context:
        return inspect_dataset(spec, split_config, context)
