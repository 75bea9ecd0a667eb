"""The README and the pages under docs/, parsed."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
SHELLS = ("sh", "bash", "console")


@dataclass(frozen=True)
class Command:
    text: str
    shown: str = ""  # what the page prints under it


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The path in a comment that opens the block. The reader is meant to save it there."""
        named = re.match(r"(?:#!.*\n)?# ([\w-]+[/.][\w/.-]+)[;\n]", self.text)
        return named and named[1]

    @property
    def commands(self):
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return [Command(*each.split("\n", 1)) for each in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
        return [Command(line) for line in text.splitlines() if line] if self.language in SHELLS else []


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def name(self):
        """Its path under docs/, or README.md."""
        return self.path.relative_to(REPOSITORY).as_posix().removeprefix("docs/")

    @cached_property
    def blocks(self):
        return [Block(token.info, token.content) for token in self._tokens if token.type == "fence"]

    @property
    def commands(self):
        return [command for block in self.blocks for command in block.commands]

    @property
    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        return [target for token in self._inline if (target := token.attrGet("href") or token.attrGet("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = (self._tokens[at + 1].content for at, token in enumerate(self._tokens) if token.type == "heading_open")
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def yaml_with(self, text):
        """The data of the first YAML block that holds this text."""
        return next(yaml.safe_load(each.text) for each in self.blocks if each.language == "yaml" and text in each.text)

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    @property
    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]


def calls_of_mur(line):
    """The words after each `mur` in a line of shell, up to the end of that call's own arguments."""
    if not re.search(r"\bmur ", line):
        return
    words = shlex.split(line, comments=True)
    for start in (at + 1 for at, word in enumerate(words) if word == "mur"):
        ends = (at for at in range(start, len(words)) if words[at] in ("--", "|", ">", "&&"))
        yield words[start : next(ends, None)]


PAGES = {page.name: page for page in map(Page, (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))))}
