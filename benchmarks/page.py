"""The manual's page of figures. Its prose is written by hand, and each table by one benchmark."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
SECTION = re.compile(r"^<!-- benchmark: (?P<step>\S+) -->\n.*?^<!-- end -->\n", re.DOTALL | re.MULTILINE)


def publish(step: str, output: str, page: Path = PAGE) -> None:
    """Put what a step printed between its marks, if the page has them."""

    def rewritten(section: re.Match[str]) -> str:
        new = f"<!-- benchmark: {step} -->\n\n{output.strip()}\n\n<!-- end -->\n"
        return new if section["step"] == step else section[0]

    before = page.read_text(encoding="utf-8")
    if (after := SECTION.sub(rewritten, before)) != before:
        page.write_text(after, encoding="utf-8")
