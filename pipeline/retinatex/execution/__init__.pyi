from .executor import Executor as Executor
from .factory import EXECUTOR_KINDS as EXECUTOR_KINDS
from .factory import ExecutorKind as ExecutorKind
from .factory import create_executor as create_executor
from .tasks import TaskNode as TaskNode
from .tasks import create_task as create_task
