"""The platforms that have packages, and what each kind of package calls them."""

import platform
from dataclasses import dataclass

import glibc
from project import COMMAND, BuildError


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str
    # The values of Node's process.platform and process.arch.
    npm_os: str
    npm_cpu: str
    wheel_tag: str

    @property
    def name(self) -> str:
        return f"{self.machine}-{self.system}"

    @property
    def binary_name(self) -> str:
        return f"{COMMAND}.exe" if self.system == "windows" else COMMAND


MANYLINUX = "manylinux_" + glibc.OLDEST.replace(".", "_")
OLDEST_MACOS = "11.0"
MACOSX = "macosx_" + OLDEST_MACOS.replace(".", "_")
PLATFORMS = [
    Platform("linux", "x86_64", "linux", "x64", f"{MANYLINUX}_x86_64"),
    Platform("linux", "aarch64", "linux", "arm64", f"{MANYLINUX}_aarch64"),
    Platform("macos", "x86_64", "darwin", "x64", f"{MACOSX}_x86_64"),
    Platform("macos", "aarch64", "darwin", "arm64", f"{MACOSX}_arm64"),
    Platform("windows", "x86_64", "win32", "x64", "win_amd64"),
]


def this_machine() -> Platform:
    system = platform.system().lower().replace("darwin", "macos")
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    for candidate in PLATFORMS:
        if (candidate.system, candidate.machine) == (system, machine):
            return candidate
    names = ", ".join(candidate.name for candidate in PLATFORMS)
    raise BuildError(f"Packages can be built on {names}, not on {machine}-{system}.")
