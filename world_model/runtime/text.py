"""Names from other people's files, shown as text and never as a terminal's or a page's commands."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*\[\]<>#&|~$!@{}=^]|:(?! )|^[+:]|\b_|_\b|(?<=www)\.")


def printable(text: object) -> str:
    """With each control character spelled out, as in a Python string."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def markdown_text(text: object) -> str:
    """Markdown that renders as `text` itself, in a table's cell too."""
    return _MARKUP.sub(lambda found: "&lt;" if found[0] == "<" else f"\\{found[0]}", printable(text))
