"""Fits lists of any length on one screen. What is left out is counted, never dropped in silence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

WIDTH, AIM, LIMIT = 100, 24, 40


class ScreenLine(NamedTuple):
    """A line of output, and how it wraps."""

    text: Text
    most_rows: int = 2  # it is cut short beyond these
    indent: int = 2  # of the rows after the first
    may_break: bool = True  # a command may not, or it could not be pasted

    def rows(self, console: Console, width: int) -> list[Text]:
        """Return the line, broken between words."""
        text = self.cut()
        if text.cell_len <= width or not self.may_break:
            return [text]
        first = text.wrap(console, width)[0]
        rest = text[len(first) :]
        rest = rest[len(rest) - len(rest.plain.lstrip()) :]
        rows = [first]
        rows += [Text(" " * self.indent) + row for row in rest.wrap(console, width - self.indent)]
        for row in rows:
            row.rstrip()
        return rows

    def cut(self) -> Text:
        """Return the text, without what is beyond its rows."""
        text, room = self.text.copy(), self.most_rows * (WIDTH - self.indent)
        if text.cell_len > room and self.may_break:
            text.truncate(room - 3, overflow="crop")
            text.append("...")
        return text


Entry = Sequence[ScreenLine]


@dataclass
class ScreenList:
    """Entries, of which the first few are shown."""

    entries: Sequence[Entry]
    rest: Callable[[int], ScreenLine]  # given how many are shown, stands for the others
    wanted: int = 0  # these may take the screen up to LIMIT; the others, only up to AIM
    shown: int = 0

    def lines(self) -> list[ScreenLine]:
        """Return the entries that are shown, and a line for the others."""
        lines = [line for entry in self.entries[: self.shown] for line in entry]
        return [*lines, self.rest(self.shown)] if self.entries[self.shown :] else lines


def height(console: Console, lines: Sequence[ScreenLine]) -> int:
    """Return how many rows the lines take, on a screen of the usual width."""
    rows = (row for line in lines for row in line.rows(console, WIDTH))
    return sum(max(1, -(-row.cell_len // WIDTH)) for row in rows)


def fill(console: Console, lists: Sequence[ScreenList], used: int) -> None:
    """Show as many entries as fit beside `used` rows: one of each list in turn."""
    heights = [height(console, each.lines()) for each in lists]
    for limit in (LIMIT, AIM):
        for turn in range(LIMIT):
            for number, each in enumerate(lists):
                is_due = each.shown == turn and (limit == AIM or turn < each.wanted)
                if is_due and turn < len(each.entries):
                    each.shown += 1
                    grown = height(console, each.lines())
                    if used + sum(heights) - heights[number] + grown <= max(
                        limit, used + sum(heights)
                    ):
                        heights[number] = grown
                    else:
                        each.shown -= 1
