"""A report as text that fits 80 columns and needs no colour."""

from collections.abc import Iterator
from itertools import chain, groupby, zip_longest
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from turnmeter.report import Column, Finding, Report, Table, cell

WIDTH = 80
_GAP = 2
_NARROWEST_TEXT = 10
_NO_BREAK = "\ue000"  # stands for a space that wrapping must keep


def write(report: Report, file: IO[str]) -> None:
    console = Console(file=file, highlight=False, soft_wrap=True)
    page = _Page(console, max(WIDTH, min(console.width, 120)) if console.is_terminal else WIDTH)
    blocks = [list(page.heading(report))]
    findings = [list(page.finding(rank, finding)) for rank, finding in enumerate(report.findings, 1)]
    tables: list[list[Text]] = []
    for inline, alike in groupby((table for table in report.tables if table.columns), lambda table: table.inline):
        apart = [list(page.table(table)) for table in alike]
        tables += [list(chain(*apart))] if inline else apart
    blocks += tables + findings if report.findings_last else findings + tables
    blocks.append([line for note in report.notes for line in page.paragraph(note)])
    console.print(Text("\n\n").join(Text("\n").join(block) for block in blocks if block))


def _printable(text: str) -> str:
    """Recorded names stay text: escape codes and other invisible characters are spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _is_left(column: Column) -> bool:
    return column.unit in ("text", "time")


class _Page:
    def __init__(self, console: Console, width: int) -> None:
        self._console = console
        self._width = width

    def heading(self, report: Report) -> Iterator[Text]:
        yield from self.paragraph(report.title, style="bold")
        for line in report.summary:
            yield from self.paragraph(line)

    def finding(self, rank: int, finding: Finding) -> Iterator[Text]:
        stakes = finding.stakes()
        title = f"{finding.title} ({', '.join(stakes)})" if stakes else finding.title
        lead = f"{rank}. "
        yield from self.paragraph(title, lead, "bold yellow")
        yield from self.paragraph(finding.evidence, " " * len(lead))
        yield from self.paragraph(finding.fix, " " * len(lead) + "Fix: ")
        if finding.turn_ids:
            yield from self.paragraph(f"turnmeter show {finding.turn_ids[0]}", " " * len(lead) + "See: ", "dim")

    def table(self, table: Table) -> Iterator[Text]:
        cells = [[_printable(cell(row, column)) for column in table.columns] for row in table.rows[: table.preview]]
        if table.inline:
            items = "   ".join(" ".join(row).replace(" ", _NO_BREAK) for row in cells)
            for line in self._wrap(items, f"{_printable(table.title)}:  ", ""):
                yield Text(line.plain.replace(_NO_BREAK, " "))
        else:
            yield from self.paragraph(table.title, style="bold")
            widths = self._widths(table.columns, cells)
            if not cells:
                yield Text("(none)")
            else:
                yield from self._grid(table, cells, widths) if widths else self._records(table, cells)
        if hidden := len(table.rows) - len(cells):
            yield from self.paragraph(f"and {hidden:,} more; --json prints all", style="dim")
        yield from self.paragraph(table.note or "", style="" if table.inline else "dim")

    def paragraph(self, text: str, lead: str = "", style: str = "") -> Iterator[Text]:
        for part in text.split("\n") if text else ():
            yield from self._wrap(_printable(part), lead, style)
            lead = " " * len(lead)

    def _wrap(self, text: str, lead: str, style: str) -> Iterator[Text]:
        indent = cell_len(lead)
        for number, line in enumerate(self._fold(text, max(self._width - indent, _NARROWEST_TEXT))):
            yield Text((" " * indent if number else lead) + line, style)

    def _fold(self, text: str, width: int) -> list[str]:
        if cell_len(text) <= width:
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(self._console, width, overflow="fold")]

    def _widths(self, columns: list[Column], cells: list[list[str]]) -> list[int] | None:
        """Text columns give way, the widest first, and figures never do. None if the columns cannot fit."""
        widths = [
            min(self._width, max(map(cell_len, [_printable(column.label), *(row[index] for row in cells)])))
            for index, column in enumerate(columns)
        ]
        texts = [index for index, column in enumerate(columns) if column.unit == "text"]
        while sum(widths) + _GAP * (len(widths) - 1) > self._width:
            widest = max(texts, key=widths.__getitem__, default=None)
            if widest is None or widths[widest] <= _NARROWEST_TEXT:
                return None
            widths[widest] -= 1
        return widths

    def _grid(self, table: Table, cells: list[list[str]], widths: list[int]) -> Iterator[Text]:
        yield from self._row([_printable(column.label) for column in table.columns], table.columns, widths, "dim")
        for row, texts in zip(table.rows, cells, strict=False):
            yield from self._row(texts, table.columns, widths, "")
            for remark in row.get(table.aside, ()) if table.aside else ():
                yield from self.paragraph(remark, " " * (min(widths[0], 4) + 2 * _GAP), "dim")

    def _row(self, texts: list[str], columns: list[Column], widths: list[int], style: str) -> Iterator[Text]:
        for parts in zip_longest(*map(self._fold, texts, widths), fillvalue=""):
            padded = []
            for part, column, width in zip(parts, columns, widths, strict=True):
                padding = " " * (width - cell_len(part))
                padded.append(part + padding if _is_left(column) else padding + part)
            yield Text((" " * _GAP).join(padded).rstrip(), style)

    def _records(self, table: Table, cells: list[list[str]]) -> Iterator[Text]:
        """One figure a line, for a table that is too wide to be a grid."""
        labels = [_printable(column.label)[: self._width // 2] for column in table.columns]
        widest = max(map(len, labels))
        for number, (row, texts) in enumerate(zip(table.rows, cells, strict=False)):
            if number:
                yield Text()
            for label, text in zip(labels, texts, strict=True):
                yield from self._wrap(text, label.ljust(widest + _GAP), "")
            for remark in row.get(table.aside, ()) if table.aside else ():
                yield from self.paragraph(remark, style="dim")
