"""What goes into the packages, and writing archives that depend only on their content."""

import gzip
import io
import stat
import tarfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from platforms import Platform
from project import CHECKOUT

# Every member has this time, so that the same binary gives the same checksums.
MODIFIED = 1_577_836_800


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    platform: Platform
    binary: Path


@dataclass(frozen=True)
class Member:
    path: str
    content: bytes
    is_executable: bool = False

    @property
    def mode(self) -> int:
        return 0o755 if self.is_executable else 0o644


def documents() -> list[Member]:
    names = "LICENSE", "README.md"
    return [Member(name, (CHECKOUT / name).read_bytes()) for name in names]


def write_tar(path: Path, folder: str, members: list[Member]) -> Path:
    with (
        gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for member in members:
            info = tarfile.TarInfo(f"{folder}/{member.path}")
            info.size, info.mode = len(member.content), member.mode
            info.mtime = MODIFIED
            archive.addfile(info, io.BytesIO(member.content))
    return path


def write_zip(path: Path, members: list[Member], folder: str | None = None) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for member in members:
            name = f"{folder}/{member.path}" if folder else member.path
            info = zipfile.ZipInfo(name, time.gmtime(MODIFIED)[:6])
            info.external_attr = (stat.S_IFREG | member.mode) << 16
            archive.writestr(info, member.content, zipfile.ZIP_DEFLATED)
    return path
