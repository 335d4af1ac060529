"""Builds for an old glibc, and checks that a Linux binary needs nothing newer.

Only C code and the link depend on glibc. Both go through a wrapper that points the system's
C compiler at conda-forge's copy of the old headers and libraries.
"""

import platform
import re
import shlex
import shutil
from pathlib import Path

from project import BuildError, output_of, run, target_folder

OLDEST = "2.28"
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The libraries that every system with glibc has.
SYSTEM_LIBRARY = re.compile(
    r"(ld-linux[\w-]*|lib(c|dl|gcc_s|m|pthread|rt|util))\.so\.\d"
)


def sysroot() -> Path:
    """Returns the folder with the old glibc, which is fetched on first use."""
    machine = platform.machine()
    prefix = target_folder() / f"glibc-{OLDEST}"
    root = prefix / f"{machine}-conda-linux-gnu/sysroot"
    if not any(prefix.glob("conda-meta/sysroot_*.json")):
        if not shutil.which("micromamba"):
            raise BuildError(f"Install micromamba, which fetches glibc {OLDEST}.")
        package = f"sysroot_{CONDA_PLATFORMS[machine]}={OLDEST}"
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix)]
        run(*create, "--channel", "conda-forge", package)
    return root


def cargo_variables() -> dict[str, str]:
    """Returns the variables that make Cargo build for the old glibc."""
    root = sysroot()
    # Even with --sysroot, Debian's compiler looks in the system's own library folders first.
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]
    # The compiler's own libgcc_s refers to the newer glibc, but users run their system's libgcc_s.
    flags.append("-Wl,--allow-shlib-undefined")
    compiler = root.parent / "cc"
    script = f'#!/bin/sh\nexec cc {shlex.join(flags)} "$@"\n'
    if not compiler.exists() or compiler.read_text() != script:
        compiler.write_text(script)
        compiler.chmod(0o755)
    target = f"{platform.machine()}_unknown_linux_gnu"
    return {
        f"CC_{target}": str(compiler),
        f"CARGO_TARGET_{target.upper()}_LINKER": str(compiler),
    }


def is_newer(version: str, other: str) -> bool:
    """Compares symbol versions. One that is no number, such as ABI_DT_RELR, counts as newer."""
    if not re.fullmatch(r"\d+(\.\d+)+", version):
        return True
    return [int(n) for n in version.split(".")] > [int(n) for n in other.split(".")]


def check(binary: Path, oldest: str) -> None:
    """Fails unless `binary` would load on any system that has glibc `oldest`."""
    headers = output_of("readelf", "--wide", "--dynamic", "--version-info", binary)
    versions = set(re.findall(r"Name: GLIBC_(\S+)", headers))
    libraries = re.findall(r"\(NEEDED\).*\[(.*)\]", headers)
    needs = [f"GLIBC_{name}" for name in sorted(versions) if is_newer(name, oldest)]
    needs += [name for name in libraries if not SYSTEM_LIBRARY.fullmatch(name)]
    needs += re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", headers)
    if needs:
        raise BuildError(
            f"{binary} would not run on every system with glibc {oldest}, because it needs "
            f"{', '.join(needs)}. Leave out --binary to have one built that does."
        )
