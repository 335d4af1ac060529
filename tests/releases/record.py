"""Records what a release stores and answers, for tests/suite/contract/releases to check every later build against.

Usage: python3 -B tests/releases/record.py BINARY SCRIPTED_SERVER

Writes three files to the folder that is named after the binary's version.
"""

import json
import sys
import tempfile
from pathlib import Path

import home
import interface
import replies
from oauth_site import Site
from user import User


def main(binary, scripted_server):
    with tempfile.TemporaryDirectory(prefix="release-") as root, Site() as site:
        user = User(Path(root).resolve(), binary, scripted_server)
        version = user.run("--version").split()[-1]
        try:
            records = {"home": home.record(user, site)}
            records["interface"] = interface.record(user, records["home"]["facts"])
            records["replies"] = replies.record(user)
        finally:
            user.attempt(["shutdown", "--force"])
    folder = Path(__file__).parent / version
    folder.mkdir(exist_ok=True)
    for name, record in records.items():
        text = to_lines(record)
        for path in [root, binary.parent, scripted_server.parent]:
            assert str(path) not in text, f"{name}.json would name {path}"
        (folder / f"{name}.json").write_text(text + "\n")
    print(f"Recorded {folder}")


def to_lines(value, depth=0):
    """Writes JSON with one line for each item of a section."""
    if depth == 2 or not isinstance(value, (dict, list)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        brackets = "{}"
        items = [f"{json.dumps(k)}: {to_lines(v, depth + 1)}" for k, v in value.items()]
    else:
        brackets = "[]"
        items = [to_lines(item, depth + 1) for item in value]
    indent = "  " * depth
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(path).resolve() for path in sys.argv[1:]))
