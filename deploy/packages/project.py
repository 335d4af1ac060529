"""The checkout's names and folders, and running other programs."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
COMMAND = "mcp-on-demand"


class BuildError(Exception):
    """A failure whose message tells the user what to do."""


def package_name() -> str:
    """Returns the name of the packages on npm and PyPI. The binary embeds the same file."""
    return (CHECKOUT / "src/package-name.txt").read_text().strip()


def manifest_field(key: str) -> str:
    manifest = tomllib.loads((CHECKOUT / "Cargo.toml").read_text(encoding="utf-8"))
    return str(manifest["package"][key])


def target_folder() -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target").resolve()


def run(*command: str | Path, variables: Mapping[str, str] | None = None) -> None:
    """Runs a program in the checkout. Its output goes to stderr."""
    environment = {**os.environ, **(variables or {})}
    subprocess.run(
        command, cwd=CHECKOUT, env=environment, stdout=sys.stderr, check=True
    )


def output_of(*command: str | Path) -> str:
    environment = {**os.environ, "LC_ALL": "C", "NO_COLOR": "1"}
    return subprocess.check_output(command, env=environment, encoding="utf-8")
