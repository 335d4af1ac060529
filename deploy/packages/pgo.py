"""Builds a Linux binary with profile-guided optimisation.

A first build counts what `training.py` executes. The second build inlines along those paths,
and puts the executed functions side by side, so that a process maps few pages of the binary.
"""

import platform
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import training
from project import COMMAND, BuildError, output_of, run, target_folder

ALL_COUNTS = "*/*-*.profraw"
# The functions that lie side by side: the counts that name them, and how often they were executed at least.
FUNCTION_GROUPS = [
    # A command pays for each page of the binary that it touches.
    ("commands/command-*", 1),
    # A call is quicker if its code shares few pages with code that runs only once.
    ("hosts/*", training.CALLS // 2),
    ("api_clients/*", training.CALLS // 2),
    ("idle_daemon/*", 1),
    (ALL_COUNTS, 1),
]


def profdata_program() -> Path:
    """Returns the llvm-profdata of rustc's own LLVM version, which is fetched on first use."""
    version = re.search(r"LLVM version: (\d+)", output_of("rustc", "-vV"))
    if not version:
        raise BuildError("rustc does not name its LLVM version. Build with --no-pgo.")
    prefix = target_folder() / f"llvm-{version[1]}"
    program = prefix / "bin/llvm-profdata"
    if not program.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix)]
        run(*create, "--channel", "conda-forge", f"llvm-tools={version[1]}")
    return program


def build(variables: Mapping[str, str], flag: str, *link_flags: str) -> Path:
    """Builds the release binary, with `flag` for every crate."""
    # With a target, Cargo leaves the flag out for build scripts and macros.
    target = f"{platform.machine()}-unknown-linux-gnu"
    command = ["cargo", "rustc", "--locked", "--release", "--target", target]
    command += ["--bin", COMMAND, "--", *(f"-Clink-arg={it}" for it in link_flags)]
    run(*command, variables={**variables, "CARGO_ENCODED_RUSTFLAGS": flag})
    return target_folder() / target / "release" / COMMAND


def merge(counts: Iterable[Path], profile: Path) -> None:
    # Without --sparse, code that the training leaves out would be compiled as rarely used.
    run(profdata_program(), "merge", "--sparse", "--output", profile, *counts)


def executed_functions(profile: Path, least_count: int) -> list[str]:
    cutoff = f"--value-cutoff={least_count}"
    report = output_of(profdata_program(), "show", "--all-functions", cutoff, profile)
    # A private function's name follows that of its source file.
    return re.findall(r"^  (?:\S+;)?(\S+):$", report, re.MULTILINE)


def write_order(counts: Path, order: Path) -> None:
    functions: dict[str, None] = {}
    profile = counts / "group.profdata"
    for pattern, least_count in FUNCTION_GROUPS:
        merge(counts.glob(pattern), profile)
        group = executed_functions(profile, least_count)
        if not group:
            raise BuildError(f"The counts {pattern} name no function.")
        functions |= dict.fromkeys(group)
    order.write_text("\n".join(functions))


def train(binary: Path, folder: Path) -> tuple[Path, Path]:
    """Returns the profile of an instrumented binary, and the order for its functions."""
    counts = folder / "counts"
    shutil.rmtree(counts, ignore_errors=True)
    training.run_all(binary, counts)
    profile, order = folder / "merged.profdata", folder / "order.txt"
    merge(counts.glob(ALL_COUNTS), profile)
    write_order(counts, order)
    return profile, order


def compile_binary(variables: Mapping[str, str]) -> Path:
    folder = target_folder() / "pgo"
    # Helper processes start without variables, so their counts go to this folder and are not used.
    instrumented = build(variables, f"-Cprofile-generate={folder / 'counts/helpers'}")
    profile, order = train(instrumented, folder)
    # Only lld can order functions, and rustc links with it only on x86_64.
    ordering = [f"-Wl,--symbol-ordering-file={order},--no-warn-symbol-ordering"]
    link_flags = ordering if platform.machine() == "x86_64" else []
    return build(variables, f"-Cprofile-use={profile}", *link_flags)
