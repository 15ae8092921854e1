"""Facts about files' content, worked out once and remembered until a file changes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.common.files import cache_folder, digest, file_digest, write

# A second write within one tick of the file system's clock would leave a file's stamps as they
# are, so nothing is remembered of a file this young.
SETTLED_NS = 2_000_000_000


def remembered(fact: Callable[[Path], Any], paths: Sequence[Path]) -> list[Any]:
    """`fact(path)` for each path. Facts are JSON values, kept in one cache file per folder."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    facts: dict[Path, Any] = {}
    for folder, files in folders.items():
        store = cache_folder() / "files" / f"{digest([fact.__name__, str(folder.absolute())])}.json"
        facts |= _from_store(fact, files, store)
    return [facts[path] for path in paths]


def content_digest(path: Path) -> str:
    """The digest of a file, or of a folder's visible files with their names."""
    if path.is_file():
        return remembered(file_digest, [path])[0]
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    digests = remembered(file_digest, [path / name for name in names])
    return digest(dict(zip(map(Path.as_posix, names), digests, strict=True)))


def _from_store(fact: Callable[[Path], Any], files: list[Path], store: Path) -> dict[Path, Any]:
    known: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        known = json.loads(store.read_bytes())
    settled = time.time_ns() - SETTLED_NS
    stamps = {file: _stamp(file) for file in files}
    new = [file for file in files if known.get(file.name, [None])[0] != stamps[file]]
    with ThreadPoolExecutor(4) as pool:
        for file, value in zip(new, pool.map(fact, new), strict=True):
            known[file.name] = [stamps[file] if max(stamps[file][:2]) < settled else None, value]
    if new:
        write(store, json.dumps(known))
    return {file: known[file.name][1] for file in files}


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]
