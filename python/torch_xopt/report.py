"""What a launch plan does, for people."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

from .importer import Call
from .toolchain import Plan


@dataclasses.dataclass(frozen=True)
class Finding:
    """A copy, a fallback or a split. `source` is its Python line, as `file:line`."""

    op: str
    reason: str
    source: str

    def __str__(self) -> str:
        return f"{self.op} at {self.source or 'an unknown line'}: {self.reason}"


def _are_fixed(expressions: list[Any]) -> bool:
    return bool(expressions) and all(isinstance(x, int) for x in expressions)


def _count_bytes(matrix: dict[str, Any]) -> Any:
    bits = int(matrix["type"].lstrip("bf"))
    return math.prod(matrix["sizes"]) * bits // 8 if _are_fixed(matrix["sizes"]) else None


@dataclasses.dataclass
class Report:
    """`launched` names each kernel and library product of one call, in order.

    `traffic` has the bytes that each reads and writes, or `None` if they depend on a symbolic size.
    """

    launched: list[str] = dataclasses.field(default_factory=list)
    traffic: list[tuple[int, int] | None] = dataclasses.field(default_factory=list)
    kernels: int = 0
    copies: list[Finding] = dataclasses.field(default_factory=list)
    fallbacks: list[Finding] = dataclasses.field(default_factory=list)
    splits: list[Finding] = dataclasses.field(default_factory=list)

    @property
    def launches(self) -> int:
        return len(self.launched)

    @classmethod
    def of(cls, plans: Iterable[tuple[Plan, Sequence[Call]]], entry: int = 0) -> Self:
        """`plans` has the plan and the calls of each graph that ran, as often as it ran."""
        report = cls()
        distinct = {}
        for plan, calls in plans:
            distinct[id(plan)] = len(plan["kernels"])
            for step in plan["entries"][entry]["steps"]:
                if step["op"] == "call":
                    report.fallbacks.append(Finding(step["callee"], step["reason"], step["source"]))
                    if obstacle := calls[step["id"]].obstacle:
                        report.splits.append(Finding(step["callee"], obstacle, step["source"]))
                elif step["op"] == "matmul":
                    report.launched.append("library matmul")
                    values = plan["entries"][entry]["values"]
                    lhs, rhs, out = (_count_bytes(values[i]) for i in step["operands"])
                    report.traffic.append(None if None in (lhs, rhs, out) else (lhs + rhs, out))
                elif step["op"] == "launch":
                    kernel = plan["kernels"][step["id"]]
                    name, traffic = kernel["name"], kernel.get("traffic", [])
                    report.launched.append(name)
                    report.traffic.append(tuple(traffic) if _are_fixed(traffic) else None)
                    if "reason" in step:
                        report.copies.append(Finding(name, step["reason"], step["source"]))
        report.kernels = sum(distinct.values())
        return report

    def __str__(self) -> str:
        lines = [f"kernels: {self.kernels}"]
        sections: dict[str, Iterable[object]] = {
            "launches": self.launched,
            "copies": self.copies,
            "fallbacks": self.fallbacks,
            "splits of the CUDA graph": self.splits,
        }
        for title, entries in sections.items():
            counts = collections.Counter(map(str, entries))
            lines.append(f"{title}: {counts.total()}")
            lines += [f"{count:6} x {entry}" for entry, count in counts.items()]
        return "\n".join(lines)
