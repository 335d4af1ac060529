"""The npm packages: one with the binary for each platform, and one that depends on them all."""

import json
from pathlib import Path

from platforms import PLATFORMS, Platform
from project import COMMAND, HERE, manifest_field
from release import Member, Release, documents, write_tar

# npm's scripts on Windows can run the binary in the launcher's place only under this suffix.
LAUNCHER = f"bin/{COMMAND}.exe"


def platform_package(release: Release, platform: Platform) -> str:
    return f"{release.name}-{platform.npm_os}-{platform.npm_cpu}"


def write_package(
    release: Release,
    folder: Path,
    name: str,
    fields: dict[str, object],
    members: list[Member],
) -> Path:
    manifest = {
        "name": name,
        "version": release.version,
        "description": manifest_field("description"),
        "license": manifest_field("license"),
        **fields,
    }
    content = json.dumps(manifest, indent=2) + "\n"
    members = [Member("package.json", content.encode()), *documents(), *members]
    return write_tar(folder / f"{name}-{release.version}.tgz", "package", members)


def write_for_platform(release: Release, folder: Path) -> Path:
    """Writes the package with the binary. It has the command too, so it can be installed alone."""
    platform = release.platform
    binary = Member(f"bin/{platform.binary_name}", release.binary.read_bytes(), True)
    fields: dict[str, object] = {
        "bin": {COMMAND: binary.path},
        "os": [platform.npm_os],
        "cpu": [platform.npm_cpu],
        # Yarn would otherwise keep the binary in a zip file, from which it cannot run.
        "preferUnplugged": True,
    }
    if platform.system == "linux":
        fields["libc"] = ["glibc"]
    name = platform_package(release, platform)
    return write_package(release, folder, name, fields, [binary])


def write_for_all_platforms(release: Release, folder: Path) -> Path:
    dependencies = {platform_package(release, it): release.version for it in PLATFORMS}
    fields: dict[str, object] = {
        "bin": {COMMAND: LAUNCHER},
        "scripts": {"preinstall": "node install.cjs"},
        "engines": {"node": ">=18"},
        "optionalDependencies": dependencies,
    }
    members = [
        Member(LAUNCHER, (HERE / "npm/bin/launcher.cjs").read_bytes(), True),
        Member("install.cjs", (HERE / "npm/install.cjs").read_bytes()),
        Member("binary.cjs", (HERE / "npm/binary.cjs").read_bytes()),
    ]
    return write_package(release, folder, release.name, fields, members)
