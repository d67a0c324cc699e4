from .executor import Executor as Executor
