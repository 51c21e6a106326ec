"""The errors and warnings that retinatex raises.

A message spells a parameter as in Python, inside backticks: `folds`, `folds=5` or `skip_bad=True`.
The command line rewrites those to its own flags.
"""


class InputError(ValueError):
    """An argument or an input file is invalid. The message names it and gives the remedy."""


class BadImageError(InputError):
    """An image cannot be used because of its content, so a retry cannot succeed."""


class MissingChunkError(FileNotFoundError):
    """A file of the feature store was deleted or corrupted during a run. A retry computes it again."""


class RetinatexWarning(UserWarning):
    """A run completed, but left out some of its input or ignored an option."""
