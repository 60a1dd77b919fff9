"""Renders results as Markdown, and puts them into the documentation."""
import re
from pathlib import Path

from results import NotMeasured, Results
from rows import Row, tables

BEGIN = "<!-- ./dev bench --update-docs rewrites from here -->\n"
END = "<!-- to here -->\n"


def literal(text: str) -> str:
    """Another program's message, made harmless to a terminal and to Markdown."""
    return "`" + re.sub(r"[^ -~]|`", "?", text)[:300] + "`"


def cells_of(row: Row, results: Results, width: int) -> list[str]:
    try:
        return [row.title, *row.cells(results)]
    except NotMeasured:
        return [row.title, *["–"] * (width - 2), "not measured"]


def aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines)]
    rule = ["-" * width for width in widths]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n"
                   for line in [lines[0], rule, *lines[1:]])


def render(results: Results) -> str:
    parts = [results.setting + "\n"]
    for table in tables():
        lines = [cells_of(row, results, len(table.headings))
                 for row in table.rows if row.name in results.rows]
        if lines:
            parts.append(f"### {table.title}\n\n{aligned([table.headings, *lines])}")
    if results.failures:
        parts.append("### Not measured\n\n" + "".join(
            f"- {literal(key)}: {literal(cause)}\n" for key, cause in results.failures.items()))
    return "\n".join(parts)


def update(page: Path, text: str) -> None:
    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        raise ValueError(f"{page} lacks the lines {BEGIN.strip()} and {END.strip()}")
    page.write_text(f"{before}{BEGIN}\n{text}\n{END}{after}", encoding="utf-8")
