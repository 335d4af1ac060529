"""The wheel, which installs the binary as a script."""

import base64
import hashlib
import re
from pathlib import Path

from project import CHECKOUT, COMMAND, HERE, BuildError, manifest_field
from release import Member, Release, write_zip

PRE_RELEASES = {"alpha": "a", "beta": "b", "rc": "rc"}


def python_version(version: str) -> str:
    """Spells a version as Python does: 1.2.0-beta.1 is 1.2.0b1."""
    parts = re.fullmatch(r"(\d+\.\d+\.\d+)(?:-(alpha|beta|rc)\.(\d+))?", version)
    if not parts:
        raise BuildError(
            f"A wheel cannot have the version {version}. Use one like 1.2.0 or 1.2.0-rc.1."
        )
    return f"{parts[1]}{PRE_RELEASES[parts[2]]}{parts[3]}" if parts[2] else parts[1]


def headers(fields: dict[str, str]) -> bytes:
    return "".join(f"{key}: {value}\n" for key, value in fields.items()).encode()


def record_line(member: Member) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(member.content).digest())
    return f"{member.path},sha256={digest.decode().rstrip('=')},{len(member.content)}\n"


def write(release: Release, folder: Path) -> Path:
    module = release.name.replace("-", "_")
    version = python_version(release.version)
    stem, tag = f"{module}-{version}", f"py3-none-{release.platform.wheel_tag}"
    info = f"{stem}.dist-info"
    metadata = {
        "Metadata-Version": "2.4",
        "Name": release.name,
        "Version": version,
        "Summary": manifest_field("description"),
        "License-Expression": manifest_field("license"),
        "License-File": "LICENSE",
        "Requires-Python": ">=3.8",
        "Description-Content-Type": "text/markdown",
    }
    wheel = {
        "Wheel-Version": "1.0",
        "Generator": COMMAND,
        "Root-Is-Purelib": "false",
        "Tag": tag,
    }
    readme = (CHECKOUT / "README.md").read_bytes()
    script = f"{stem}.data/scripts/{release.platform.binary_name}"
    members = [Member(script, release.binary.read_bytes(), True)]
    if release.name != COMMAND:
        entry_points = f"[console_scripts]\n{release.name} = {module}:main\n"
        members += [
            Member(f"{module}.py", (HERE / "wheel/launcher.py").read_bytes()),
            Member(f"{info}/entry_points.txt", entry_points.encode()),
        ]
    members += [
        Member(f"{info}/METADATA", headers(metadata) + b"\n" + readme),
        Member(f"{info}/WHEEL", headers(wheel)),
        Member(f"{info}/licenses/LICENSE", (CHECKOUT / "LICENSE").read_bytes()),
    ]
    record = "".join(map(record_line, members)) + f"{info}/RECORD,,\n"
    members.append(Member(f"{info}/RECORD", record.encode()))
    return write_zip(folder / f"{stem}-{tag}.whl", members)
