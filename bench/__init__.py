"""A benchmark harness for anomalous sound detection (DCASE Challenge Task 2).

These are the public names. Each is imported on first use, so that `import bench` loads neither
torch nor pandas.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.common.errors import BenchError as BenchError

_HOMES = {
    "BenchError": "common.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
