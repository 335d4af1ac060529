"""The archive with the binary, its man page and its shell completions."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import man_page
from project import COMMAND, output_of
from release import Member, Release, documents, write_tar, write_zip

SHELL_SUFFIXES = {
    "bash": "bash",
    "zsh": "zsh",
    "fish": "fish",
    "elvish": "elv",
    "powershell": "ps1",
}


def checksums(files: Mapping[str, bytes]) -> bytes:
    """Returns the list that `sha256sum --check` reads."""
    lines = (f"{hashlib.sha256(files[it]).hexdigest()}  {it}\n" for it in sorted(files))
    return "".join(lines).encode()


def write(release: Release, folder: Path) -> Path:
    members = [
        Member(release.platform.binary_name, release.binary.read_bytes(), True),
        Member(f"man/man1/{COMMAND}.1", man_page.render(release).encode()),
        *documents(),
    ]
    for shell, suffix in SHELL_SUFFIXES.items():
        script = output_of(release.binary, "completions", shell)
        members.append(Member(f"completions/{COMMAND}.{suffix}", script.encode()))
    members.append(
        Member("SHA256SUMS", checksums({it.path: it.content for it in members}))
    )
    stem = f"{release.name}-{release.version}-{release.platform.name}"
    if release.platform.system == "windows":
        return write_zip(folder / f"{stem}.zip", members, stem)
    return write_tar(folder / f"{stem}.tar.gz", stem, members)
