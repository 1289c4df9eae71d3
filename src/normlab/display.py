"""HTML for a notebook. Every argument is plain text, and is escaped here."""

import html
from collections.abc import Collection, Iterable, Sequence

# Or the notebook would typeset what lies between two dollars.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def block(*parts: str) -> str:
    """Takes what the other functions return."""
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'


def paragraph(text: str, bold: bool = False) -> str:
    return _element("p", text, bold)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], bold: Collection[tuple[int, int]] = ()
) -> str:
    head = "".join(_element("th", name) for name in header)
    body = "".join(
        f"<tr>{''.join(_element('td', cell, (at, column) in bold) for column, cell in enumerate(row))}</tr>"
        for at, row in enumerate(rows)
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if body else ""


def _element(tag: str, text: str, bold: bool = False) -> str:
    # A path may hold bytes that are no text.
    content = html.escape(text.encode(errors="backslashreplace").decode())
    return f'<{tag} style="text-align: left">{f"<b>{content}</b>" if bold else content}</{tag}>'
