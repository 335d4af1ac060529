"""Renders the man page from the binary's help, so that the binary needs no code for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from project import COMMAND, BuildError, output_of
from release import Release

ITEM_HEADINGS = "Commands:", "Arguments:", "Options:"
ENDING = r""".SH FILES
.TP
.I ~/.mcp\-on\-demand/
The state folder, unless MCP_ON_DEMAND_HOME names another.
.TP
.I ~/.mcp\-on\-demand/mcp\-configs.json
Your servers.
.TP
.I ~/.mcp\-on\-demand/settings.toml
The daemon's settings.
"""


@dataclass
class Help:
    """The output of `-h` for one command. An item is a term and its description."""

    about: str
    usage: str
    commands: list[tuple[str, str]] = field(default_factory=list)
    parameters: list[tuple[str, str]] = field(default_factory=list)
    other_paragraphs: list[str] = field(default_factory=list)


def parse_items(lines: list[str]) -> list[tuple[str, str]]:
    items: list[tuple[str, str]] = []
    for line in lines:
        # Where the terms are long, clap puts each description on a line of its own.
        if items and line.startswith(" " * 8):
            term, description = items.pop()
            items.append((term, f"{description} {line.strip()}".strip()))
        else:
            term, _, description = line.strip().partition("  ")
            items.append((term, description.strip()))
    return items


def read_help(binary: Path, words: list[str]) -> Help:
    about, usage, *paragraphs = output_of(binary, *words, "-h").strip().split("\n\n")
    if not usage.startswith("Usage: "):
        raise BuildError(f"The help of {words} has changed its form. Adapt {__file__}.")
    usage = usage.removeprefix("Usage: ").replace(f"{binary.name} ", f"{COMMAND} ")
    parsed = Help(about, usage)
    for paragraph in paragraphs:
        heading, *lines = paragraph.splitlines()
        if heading == "Commands:":
            parsed.commands = [it for it in parse_items(lines) if it[0] != "help"]
        elif heading in ITEM_HEADINGS:
            parsed.parameters += parse_items(lines)
        else:
            parsed.other_paragraphs.append(paragraph)
    return parsed


def escape(text: str) -> str:
    """Makes one line of text print as it is, with the characters that a shell takes."""
    names = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti"}
    escaped = "".join(names.get(character, character) for character in text)
    escaped = re.sub(r"[^\x00-\x7f]", lambda it: rf"\[u{ord(it[0]):04X}]", escaped)
    return rf"\&{escaped}" if escaped.startswith(".") else escaped


def render_usage(usage: str) -> Iterator[str]:
    for line in usage.splitlines():
        yield from (".PP", rf"\fB{escape(line.strip())}\fR")


def render_items(items: list[tuple[str, str]]) -> Iterator[str]:
    for term, description in items:
        yield from (".TP", rf"\fB{escape(term)}\fR", escape(description) or r"\&")


def render_paragraphs(paragraphs: list[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        first, *examples = paragraph.splitlines()
        yield from (".PP", escape(first))
        if examples:
            yield from (".nf", *map(escape, examples), ".fi")


def render_commands(
    binary: Path, words: list[str], parent: Help, root: Help
) -> Iterator[str]:
    for name, about in parent.commands:
        command = read_help(binary, [*words, name])
        yield f'.SS "{escape(" ".join([*words, name]))}"'
        yield escape(about)
        yield from render_usage(command.usage)
        yield from render_items(
            [it for it in command.parameters if not is_global(it, root)]
        )
        yield from render_paragraphs(command.other_paragraphs)
        yield from render_commands(binary, [*words, name], command, root)


def is_global(parameter: tuple[str, str], root: Help) -> bool:
    return parameter in root.parameters or parameter[0] == "-h, --help"


def render(release: Release) -> str:
    root = read_help(release.binary, [])
    lines = [
        f'.TH {escape(COMMAND.upper())} 1 "" "{escape(f"{COMMAND} {release.version}")}"',
        ".nh",
        ".ad l",
        ".SH NAME",
        rf"{escape(COMMAND)} \- {escape(root.about)}",
        ".SH SYNOPSIS",
        *render_usage(root.usage),
        ".SH OPTIONS",
        *render_items(root.parameters),
        ".SH EXAMPLES",
        *render_paragraphs(
            [it.removeprefix("Examples:") for it in root.other_paragraphs]
        ),
        ".SH COMMANDS",
        *render_commands(release.binary, [], root, root),
    ]
    return "".join(f"{line}\n" for line in lines if line) + ENDING
