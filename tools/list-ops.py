"""Writes the table at the end of docs/ops.md from the importer's own tables."""

import collections
from pathlib import Path

from torch_xopt.importer.lowering import get_lowered_ops

PAGE = Path(__file__).parents[1] / "docs/ops.md"
HEADING = "| Defined in | ATen ops |\n| --- | --- |\n"


def make_table() -> str:
    names = collections.defaultdict(set)
    for op, module in get_lowered_ops().items():
        namespace, _, name = str(op).removesuffix(".default").partition(".")
        if namespace == "aten":
            names[module.rpartition(".")[2]].add(name.partition(".")[0])
    rows = [
        f"| `{module}.py` | {', '.join(f'`{name}`' for name in sorted(names[module]))} |\n"
        for module in sorted(names)
    ]
    return HEADING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + make_table())
