"""A cursor over MATLAB source that knows its line, and the lexical rules of the language."""

import re
from collections.abc import Iterator

import numpy as np

# Blanks, comments and continued lines. The end of a line is a token, so it is not among them.
_SPACE = re.compile(r"(?:[^\S\n]++|[%#][^\n]*+|\.\.\.[^\n]*+\n?)*+")
_BLOCK_COMMENT_MARK = re.compile(r"^[ \t]*+[%#]([{}])[ \t]*+$", re.MULTILINE)
_CELL_CONTENT = re.compile(r"""(?:[^{}'"%#.]++|'[^'\n]*+'|"[^"\n]*+"|(?:[%#]|\.\.\.)[^\n]*+|['".])*+""")
# Taken a few hundred at a time, so that one unusual row sends only its neighbours down the slow path.
_PLAIN_ROWS = re.compile(r"(?:[-+.0-9eEInfNa \t,]*+(?:;|(?:%[^\n]*+)?\n)){1,512}")
_COMMENT = re.compile(r"%[^\n]*+")
_EMPTY_ENTRY = re.compile(r"(?:^|[,;\n])[ \t]*+,")
_TIGHT_COMMA = re.compile(r"[0-9],[0-9]")
_BLANK_SEPARATOR = re.compile(r"[0-9][ \t]++[-+.0-9]")


def error_at(path: str, line: int, message: str) -> ValueError:
    """The error for a fault on a line of a file, or with `line` 0 for one in a source without lines."""
    return ValueError(f"{path}, line {line}: {message}" if line else f"{path}: {message}")


class Scanner:
    """Moves forward through a text, never back."""

    def __init__(self, text: str, path: str) -> None:
        self.path = path
        self._text = "".join(self._without_block_comments(text))
        self._position = 0
        self._line = 1
        self._counted_to = 0
        self._irregular_to = 0
        self._token_end = 0
        self._advance(0)

    @property
    def line(self) -> int:
        """The line of the next token, from 1."""
        self._line += self._text.count("\n", self._counted_to, self._position)
        self._counted_to = self._position
        return self._line

    @property
    def after_space(self) -> bool:
        """Whether blanks come before the next token, which matters between square brackets."""
        return self._position > self._token_end

    @property
    def at_end(self) -> bool:
        """Whether no token is left."""
        return self._position == len(self._text)

    def peek(self, count: int = 1) -> str:
        """The next characters."""
        return self._text[self._position : self._position + count]

    def take(self, pattern: re.Pattern[str]) -> str:
        """Consume and return the next token if it fits the pattern; otherwise return ""."""
        match = pattern.match(self._text, self._position)
        if not match:
            return ""
        self._advance(match.end())
        return match.group()

    def accept(self, symbol: str) -> bool:
        """Consume the symbol if it comes next."""
        found = self._text.startswith(symbol, self._position)
        if found:
            self._advance(self._position + len(symbol))
        return found

    def expect(self, symbol: str) -> None:
        """Consume the symbol, which must come next."""
        if not self.accept(symbol):
            raise self.unexpected(repr(symbol))

    def skip_cell_array(self) -> None:
        """Pass over `{...}`. Cell arrays hold names and labels, which no model reads."""
        opened, depth = self.line, 0
        while brace := self.peek():
            depth += 1 if brace == "{" else -1
            self._advance(self._position + 1)
            if depth == 0:
                return
            self.take(_CELL_CONTENT)
        raise self.cut_short("cell array", opened)

    def take_plain_rows(self) -> tuple[np.ndarray, list[int]] | None:
        """Convert the coming rows in bulk, if they are equally long and hold plain numbers.

        Returns the rows and the line of each, or None where the caller must read entry by entry.
        """
        if self._position < self._irregular_to:
            return None
        match = _PLAIN_ROWS.match(self._text, self._position)
        if not match:
            return None
        self._irregular_to = match.end()
        body = _COMMENT.sub("", match.group())
        if "..." in body or ("," in body and _commas_are_doubtful(body)):
            return None
        rows, lines = [], []
        for line, content in enumerate(body.replace(",", " ").split("\n"), self.line):
            for row in content.split(";"):
                if row.strip():
                    rows.append(row)
                    lines.append(line)
        if not rows:
            return None
        try:
            values = np.loadtxt(rows, ndmin=2)
        except ValueError:  # arithmetic, or a fault that the slow path will locate
            return None
        self._advance(match.end())
        return values, lines

    def error(self, message: str, line: int | None = None) -> ValueError:
        """The error for a fault on a line, by default the current one."""
        if "truncated" not in message and self._text.find("\n", self._position) < 0:
            message += " (the file ends on this line: is it truncated?)"
        return error_at(self.path, line or self.line, message)

    def unexpected(self, wanted: str) -> ValueError:
        """The error for a token that does not belong here."""
        if self.at_end:
            return self.error(f"expected {wanted}, but the file ends here: it is truncated")
        found = self.peek(30).partition("\n")[0].strip()
        return self.error(f"expected {wanted}, found {repr(found) if found else 'the end of the line'}")

    def cut_short(self, what: str, opened: int) -> ValueError:
        """The error for a file that ends inside something."""
        return self.error(f"the file is truncated: it ends inside the {what} that opens on line {opened}")

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        assert space  # it also matches nothing
        self._token_end, self._position = position, space.end()

    def _without_block_comments(self, text: str) -> Iterator[str]:
        """The text in pieces, with each `%{ ... %}` reduced to its line ends."""
        depth = start = 0
        for mark in _BLOCK_COMMENT_MARK.finditer(text):
            if mark.group(1) == "{":
                depth += 1
                if depth == 1:
                    yield text[start : mark.start()]
                    start = mark.start()
            elif depth:
                depth -= 1
                if depth == 0:
                    yield "\n" * text.count("\n", start, mark.end())
                    start = mark.end()
        if depth:
            line = text.count("\n", 0, start) + 1
            raise error_at(self.path, line, "this block comment is never closed: is the file truncated?")
        yield text[start:]


def _commas_are_doubtful(body: str) -> bool:
    return bool(_EMPTY_ENTRY.search(body) or (_TIGHT_COMMA.search(body) and _BLANK_SEPARATOR.search(body)))
