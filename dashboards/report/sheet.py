"""A printed table, apart from its format, and how numbers are written in one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dashboards.analysis.uncertainty import Estimate
from trainable.metrics.registry import headline_of


@dataclass(frozen=True)
class Entry:
    text: str  # may be a user's, so every format escapes it
    value: float | None = None  # what a number sorts by
    is_strong: bool = False
    is_faint: bool = False
    detail: str = ""  # shown on hovering, where a format can


NOT_USED = Entry("-", is_faint=True)


@dataclass(frozen=True)
class Sheet:
    title: str
    header: list[Entry]
    rows: list[list[Entry]]
    labels: int  # the leading columns that name a row
    notes: list[str] = field(default_factory=list)
    is_minor: bool = False  # folded away, where a format can

    @property
    def widths(self) -> list[int]:
        return [
            max(len(entry.text) for entry in column) for column in zip(self.header, *self.rows, strict=True)
        ]

    def is_numeric(self, column: int) -> bool:
        return column >= self.labels and any(row[column].value is not None for row in self.rows)

    def blocks(self, width: int, gap: int = 2) -> list["Sheet"]:
        """The columns, split into as few sheets of `width` characters as hold them. Each names its rows."""
        widths = [each + gap for each in self.widths]
        room = width + gap - sum(widths[: self.labels])

        def grouped(limit: int) -> list[list[int]]:
            groups: list[list[int]] = [[]]
            for column in range(self.labels, len(widths)):
                if groups[-1] and sum(widths[each] for each in (*groups[-1], column)) > limit:
                    groups.append([])
                groups[-1].append(column)
            return groups

        fewest = len(grouped(room))
        evenest = next(limit for limit in range(min(room, 0), room + 1) if len(grouped(limit)) == fewest)
        return [self.only([*range(self.labels), *group]) for group in grouped(evenest)]

    def only(self, chosen: Sequence[int]) -> "Sheet":
        header, *rows = ([row[column] for column in chosen] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)


def printable(text: str) -> str:
    """On one line, and without the control characters that could command a terminal."""
    return "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in text)


def name_of(key: str) -> str:
    """`BLEU-4`, for prose and figures."""
    return key.replace("Bleu_", "BLEU-").replace("ROUGE_", "ROUGE-").replace("_", " ")


def heading(key: str) -> Entry:
    text = key.rpartition("/")[2].replace("_", " ") if "/" in key else headline_of(key).label
    return Entry(text, detail=name_of(key))


def number(key: str, value: float, sign: str = "") -> str:
    """In the papers' units."""
    headline = headline_of(key)
    if (decimals := headline.decimals) is None:  # a small score needs more, to show two digits
        decimals = 3 if not 1e-7 < abs(value) < 0.001 else 1 - math.floor(math.log10(abs(value)))
    return f"{value * headline.factor:{sign}.{decimals}f}"


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def interval_text(key: str, estimate: Estimate, is_compact: bool = False) -> str:
    text = number(key, estimate.difference, "+")
    if estimate.low is None or estimate.high is None:
        return text
    if is_compact:
        return f"{text} ±{number(key, estimate.high - estimate.difference)}"
    return f"{text} [{number(key, estimate.low, '+')}, {number(key, estimate.high, '+')}]"


def difference_entry(key: str, estimate: Estimate, is_compact: bool = False) -> Entry:
    detail = "Not tested. The notes under the table say why."
    if estimate.p is not None and estimate.p_holm is not None:
        detail = f"p {p_text(estimate.p)}, Holm-corrected {p_text(estimate.p_holm)}"
    text = interval_text(key, estimate, is_compact) + ("*" if estimate.is_significant else " ")
    return Entry(text, estimate.difference, is_strong=estimate.is_significant, detail=detail)


def p_entry(p: float | None, is_strong: bool = False) -> Entry:
    return NOT_USED if p is None else Entry(p_text(p), p, is_strong)


def holm_entry(estimate: Estimate | None) -> Entry:
    return p_entry(estimate.p_holm, estimate.is_significant) if estimate else NOT_USED
