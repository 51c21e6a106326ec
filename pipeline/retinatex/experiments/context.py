"""Where a run executes: its store and its executor."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from retinatex._core.types import PathLike
from retinatex.execution import Executor, ExecutorKind, create_executor
from retinatex.store import Store


@dataclass(frozen=True)
class RunContext:
    store: Store
    executor: Executor
    skip_bad: bool = False


@dataclass(frozen=True)
class ExecutionConfig:
    """The options that do not change a result. Nothing is opened until a context is entered."""

    store: PathLike | None = None
    scheduler: str | None = None
    workers: int | None = None
    executor: ExecutorKind = "auto"
    memory_limit: str | int | None = None
    skip_bad: bool = False
    progress: bool = False

    def open_executor(self) -> AbstractContextManager[Executor]:
        return create_executor(self.scheduler, self.workers, self.progress, self.executor, self.memory_limit)

    @contextmanager
    def open_context(self) -> Iterator[RunContext]:
        store = Store(self.store)
        with self.open_executor() as executor:
            yield RunContext(store, executor, self.skip_bad)
