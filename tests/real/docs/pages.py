"""The README and docs/ as data."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = {
    path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCED = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def is_named(self, page, words):
        return self.page == page and words in self.text

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks(page):
    text = PAGES[page].read_text()
    return [
        Block(page, text.count("\n", 0, it.start()) + 1, it[3], it[4])
        for it in FENCED.finditer(text)
    ]


def prose(path):
    return FENCED.sub("", path.read_text())


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def rows(page, heading=None):
    """The cells of each row of a page's tables, or of those under one heading."""
    text = prose(PAGES[page])
    if heading:
        text = text.split(f"# {heading}\n")[1].split("\n#")[0]
    lines = re.findall(r"^\|(.*)\|$(?!\n\| ---)", text, re.MULTILINE)
    cells = ([cell.strip() for cell in line.split("|")] for line in lines)
    return [row for row in cells if row[0] != "---"]


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def transcript(text):
    """Each command of a console block, with the output and exit status that it shows."""
    before, *entries = re.split(r"^\$ ", text, flags=re.MULTILINE)
    assert entries and not before, "A console block starts with $"
    steps = []
    for entry in entries:
        command, shown = re.fullmatch(r"(.*\n(?:  .*\n)*)((?:.*\n)*)", entry).groups()
        if command == "echo $?\n":
            steps[-1][2] = int(shown)
        else:
            steps.append([command, shown, 0])
    return steps


def pattern(shown):
    """`…` is any text, or alone any lines. Columns may be padded to any width."""

    def line(text):
        if text == "…":
            return r"(?:.*\n)*?"
        cells = re.split(r" {2,}", text)
        cells = (".*".join(map(re.escape, cell.split("…"))) for cell in cells)
        return " {2,}".join(cells) + r"\n"

    return "".join(map(line, shown.splitlines()))
