"""A plugin's code: its file and the local modules that it imports, read once and pinned.

What is fingerprinted is what runs. The text travels with the plan and is imported from memory, so
neither an edit while jobs wait nor a stale .pyc file can put other code behind a run's digest.
"""

import ast
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from bench.common.files import digest

HARNESS = Path(__file__).parents[1]
_LIBRARIES = [
    str(HARNESS),
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
]


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    text: bytes
    folder: Path | None = None  # a plugin file's own folder, where its imports are sought first

    @property
    def tree(self) -> ast.Module:
        return _parse(self.text, self.path)

    def imported(self, name: str) -> "Module | None":
        """The module of that name, if it is this author's code and not a library's."""
        top = name.partition(".")[0]
        if top == "bench" or top in sys.stdlib_module_names:
            return None
        path = locate(name, None if top == "systems" else self.folder)
        ours = top in ("systems", self.name.partition(".")[0])
        return read(name, path, self.folder) if path and (ours or is_local(path)) else None

    def absolute(self, node: ast.ImportFrom) -> str:
        package = self.name if self.path.name == "__init__.py" else self.name.rpartition(".")[0]
        if node.level and not package:
            return ""
        return importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def read(name: str, path: Path, folder: Path | None = None) -> Module:
    return Module(name, path, path.read_bytes(), folder)


def locate(name: str, folder: Path | None = None) -> Path | None:
    """A module's source file, found without importing it or its parents."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, [str(folder)]) if folder else None
    if not (spec and spec.origin):  # a mere folder does not hide an installed package
        spec = (importlib.util.find_spec(top) if top not in _PINNED else None) or spec
        spec = spec or PathFinder.find_spec(top) or _PINNED.spec(top)
    for part in rest:
        places = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(places)) if places else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def is_local(path: Path) -> bool:
    return not any(path.is_relative_to(library) for library in _LIBRARIES)


def closure(root: Module, pinned: bool = False) -> dict[str, Module]:
    """The module and all local ones that it imports: as on disk, or as they were pinned."""
    found, waiting, seen = {root.name: root}, [root], {root.name}
    while waiting:
        importer = waiting.pop()
        for name in set(_imports(importer)) - seen:
            seen.add(name)
            if module := (pinned and _PINNED.get(name)) or importer.imported(name):
                found[name] = module
                waiting.append(module)
    return found


def as_imported(module: ModuleType) -> Module:
    """The source behind a module that is already imported."""
    path = Path(str(module.__file__))
    return _PINNED.get(module.__name__) or read(module.__name__, path)


def code_digest(modules: dict[str, Module]) -> str:
    """Of these modules and of the parts of the harness that have a say in scores."""
    return digest([harness_digest(), sorted(digest(module.text) for module in modules.values())])


@cache
def harness_digest() -> str:
    parts = ("features/*.py", "data/audio.py", "plugin/clips.py", "running/scoring.py")
    return digest([digest(f.read_bytes()) for part in parts for f in sorted(HARNESS.glob(part))])


def load(root: str, modules: dict[str, Module]) -> ModuleType:
    """Import a module, with the given text for it and for its local imports."""
    edited = any(_PINNED.get(name, module).text != module.text for name, module in modules.items())
    if _forget_edited_late_imports() or edited:
        stale = set(modules)
    else:  # one imported by other means may be older than its file; the built-in parts are shared
        stale = {name for name in modules if name not in _PINNED and not name.startswith("systems")}
    for name in stale:
        sys.modules.pop(name, None)
    _PINNED.update(modules)
    if _PINNED not in sys.meta_path:
        sys.meta_path.insert(0, _PINNED)
    if (folder := modules[root].folder) and str(folder) not in sys.path:
        sys.path.append(str(folder))
    with late_imports():
        return importlib.import_module(root)


@contextmanager
def late_imports() -> Iterator[dict[str, str]]:
    """Watches for local modules that no import statement names, as with `importlib`.

    Once the block has ended, the dict has the path and digest of all that were ever seen.
    """
    before, seen = set(sys.modules), dict[str, str]()
    yield seen
    for name in set(sys.modules) - before - set(_PINNED):
        path = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        generated = name.startswith(("torch", "_remote_module"))
        if path.suffix == ".py" and path.is_file() and is_local(path) and not generated:
            _LATE[name] = read(name, path)
    seen.update({str(module.path): digest(module.text) for module in _LATE.values()})


def _forget_edited_late_imports() -> bool:
    edited = [m for m in _LATE.values() if not m.path.is_file() or m.path.read_bytes() != m.text]
    for module in edited:
        del _LATE[module.name]
        sys.modules.pop(module.name, None)
    return bool(edited)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(_PINNED[fullname].text, self.path, "exec", dont_inherit=True)


class _Finder(dict[str, Module]):
    def spec(self, name: str) -> ModuleSpec | None:
        if name not in self:
            return None
        path = str(self[name].path)
        return importlib.util.spec_from_file_location(name, path, loader=_Loader(name, path))

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return self.spec(name)


_PINNED = _Finder()
_LATE: dict[str, Module] = {}


@lru_cache(maxsize=256)
def _parse(text: bytes, path: Path) -> ast.Module:
    return ast.parse(text, path)


def _imports(module: Module) -> Iterator[str]:
    """Every name that may be a module which this one imports, parent packages included."""
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (origin := module.absolute(node)):
            names = [f"{origin}.{alias.name}" for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
