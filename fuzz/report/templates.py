"""Renders the text that ortfuzz writes from Jinja templates, with filters that keep a model's text inert."""

import re
from functools import cache
from pathlib import Path

import jinja2

from ortfuzz.oracles.frames import NO_FILE

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def one_line(text: object) -> str:
    """Without line breaks, terminal escapes, or characters that XML forbids."""
    return _CONTROL.sub(" ", str(text))


def markdown_text(text: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&#!~@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9]))", r"\\\1", one_line(text))


def markdown_block(text: str) -> str:
    """A code block whose fence is longer than any in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", text)), default=0))
    return "\n".join([f"{fence}text", *map(one_line, text.splitlines()), fence])


def render(template: Path, /, **values: object) -> str:
    return _environment(template.parent).get_template(template.name).render(values)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    found.filters.update(python=ascii, line=one_line, md=markdown_text, block=markdown_block)
    found.globals["no_file"] = NO_FILE
    return found
