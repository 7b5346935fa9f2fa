"""Rewrites the table of patterns in docs/patterns.md from the patterns themselves."""

import re
from pathlib import Path

from ascir.transforms.fuse_patterns import built_in_patterns

DOCS = Path(__file__).parents[1] / "docs"


def pattern_table() -> str:
    rows = (f"| `{rule.name}` | {rule.summary} |" for rule in built_in_patterns())
    return "\n".join(["| Rule | Fuses |", "| --- | --- |", *rows])


def replace_block(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- end -->`."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.S)
    page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


if __name__ == "__main__":
    replace_block(DOCS / "patterns.md", "patterns", pattern_table())
