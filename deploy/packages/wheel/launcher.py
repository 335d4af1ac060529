"""The command that has the package's name, which `uvx NAME` and `pipx run NAME` look for.

The wheel installs the binary itself as `mcp-on-demand`, so that command starts no Python.
"""

import os
import signal
import subprocess
import sys
from importlib import metadata


def find_binary() -> str:
    for file in metadata.files(__name__) or []:
        if file.name in ("mcp-on-demand", "mcp-on-demand.exe"):
            return os.path.normpath(str(file.locate()))
    sys.exit("Error: The binary mcp-on-demand is missing. Install its package again.")


def main() -> None:
    command = [find_binary(), *sys.argv[1:]]
    if sys.platform == "win32":
        # Windows cannot replace a process. Its console sends Ctrl-C to the binary too.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
