"""What a model has been shown, and what its turns cost."""

import json
import re
from dataclasses import dataclass, field

import tiktoken

ENCODING = tiktoken.get_encoding("o200k_base")
# The tokens that frame a tool call or its result: roles, an id and delimiters.
FRAME_TOKENS = 20
# The prices of writing and reading cached tokens, as multiples of the price of an input token.
CACHE_WRITE = 1.25
CACHE_READ = 0.1
# Claude Code cuts a longer result. No result here may reach that, so that no arm is charged for text it would not get.
MAX_RESULT_TOKENS = 25_000


def count(text: str) -> int:
    return len(ENCODING.encode(text))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


class NotShown(Exception):
    """A script used something that a model could not have known."""


@dataclass
class Transcript:
    # The tool definitions and instructions that precede every conversation.
    prefix: str
    prompt: str
    # Each request and each result, in order.
    messages: list[str] = field(default_factory=list)
    # The input tokens of each turn, without the system prompt.
    inputs: list[int] = field(default_factory=list)
    output_tokens: int = 0

    def add_turn(self, requests: list[str], results: list[str]) -> None:
        if any(count(result) > MAX_RESULT_TOKENS for result in results):
            raise RuntimeError(f"A host would cut a result of {requests}.")
        history = sum(
            count(message) + FRAME_TOKENS for message in [self.prompt, *self.messages]
        )
        self.inputs.append(count(self.prefix) + history)
        self.output_tokens += sum(map(count, requests))
        self.messages += requests + results

    def require_shown(self, needed: set[str]) -> None:
        """Checks words against the conversation. The prefix is left out, because it holds thousands of words."""
        if missing := needed - words("\n".join([self.prompt, *self.messages])):
            raise NotShown(f"Nothing has shown {sorted(missing)}.")

    def uncached(self, system: int) -> float:
        return sum(system + tokens for tokens in self.inputs)

    def cached(self, system: int) -> float:
        """Each token is written to the cache once, and read in every later turn."""
        written = system + self.inputs[-1]
        return CACHE_WRITE * written + CACHE_READ * (self.uncached(system) - written)

    def cached_with_warm_prefix(self, system: int) -> float:
        """An earlier conversation has already cached the system prompt and the prefix."""
        return self.cached(system) - (CACHE_WRITE - CACHE_READ) * (
            system + count(self.prefix)
        )
