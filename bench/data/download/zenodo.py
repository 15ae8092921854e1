"""Zenodo's records API (developers.zenodo.org), and archives checked against what it lists."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from bench.common.errors import BenchError, some
from bench.common.messages import note
from bench.data.archives import Archive
from bench.data.download import transfer


class Listing(NamedTuple):
    size: int
    checksum: str  # "md5:…"


class Record(NamedTuple):
    licence: str
    files: dict[str, Listing]

    def listing(self, archive: Archive) -> Listing:
        if archive.name not in self.files:
            raise BenchError(
                f"{page(archive.record)} has no {archive.name}, only {some(self.files, 9)}. The "
                "organisers may have replaced it: upgrade dcase-bench, or unpack it by hand."
            )
        return self.files[archive.name]


def page(record: int) -> str:
    return f"{_site()}/records/{record}"


def read_record(record: int, attempts: int) -> Record:
    url = f"{_site()}/api/records/{record}"
    answer = transfer.read(url, attempts)
    try:
        fields = json.loads(answer)
        files = {f["key"]: Listing(int(f["size"]), f["checksum"]) for f in fields["files"]}
        return Record(fields["metadata"].get("license", {}).get("id", "not stated"), files)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise transfer.Unavailable(f"{url} did not answer with a Zenodo record.") from None


def fetch(archive: Archive, listing: Listing, path: Path) -> None:
    """Download to `path`. A wrong file is fetched once more: it may have had a stale beginning."""
    url = f"{page(archive.record)}/files/{archive.name}"
    for _ in range(2):
        transfer.save(url, path, listing.size, archive.name)
        if (found := checksum(path)) == listing.checksum:
            return
        path.unlink()
        note(f"{archive.name} arrived with a wrong checksum, and is discarded.")
    raise BenchError(
        f"{url} came twice with the checksum {found}, not {listing.checksum} as its record says. "
        "Try again later."
    )


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return f"md5:{md5.hexdigest()}"


def _site() -> str:
    return (os.environ.get("DCASE_BENCH_ZENODO_URL") or "https://zenodo.org").rstrip("/")
