"""Two releases' packages, built once for all tests: the binary's own version, and a newer one."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
BUILD = CHECKOUT / "deploy/packages/build"
NAME = (CHECKOUT / "src/package-name.txt").read_text().strip()
COMMAND = "mcp-on-demand"
GLIBC = os.environ.get("GLIBC")


@dataclass
class Release:
    version: str
    binary: Path
    folder: Path

    def file(self, pattern):
        [path] = self.folder.glob(pattern)
        return path

    @property
    def platform_package(self):
        return self.file(f"{NAME}-linux-x64-*.tgz")


def version_of(binary):
    return subprocess.check_output([binary, "--version"], text=True).split()[1]


def pack(binary):
    folder = binary.parent / "packages"
    options = ["--glibc", GLIBC] if GLIBC else []
    command = [BUILD, "--binary", binary, "--out", folder, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return Release(version_of(binary), binary, folder)


@functools.cache
def old_and_new():
    work = Path(tempfile.mkdtemp(prefix="releases-"))
    atexit.register(shutil.rmtree, work)
    old, new = work / "old" / COMMAND, work / "new" / COMMAND
    old.parent.mkdir()
    new.parent.mkdir()
    subprocess.run(["strip", "-o", old, os.environ["BINARY"]], check=True)
    # A second build would take minutes, so the version's first digit is changed in the file.
    version = version_of(old)
    newer = "9" + version[1:]
    new.write_bytes(old.read_bytes().replace(version.encode(), newer.encode()))
    new.chmod(0o755)
    assert version_of(new) == newer != version
    with ThreadPoolExecutor() as pool:
        return tuple(pool.map(pack, [old, new]))
