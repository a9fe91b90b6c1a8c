import dataclasses
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, Self

from ._torch import OpOverload, OpOverloadPacket


def _check_ops(name: str, given: Any, container: Any, kind: Any) -> None:
    if given is None:
        return
    wrong = (
        [x for x in given if not isinstance(x, kind)] if isinstance(given, container) else [given]
    )
    if wrong:
        raise ValueError(
            f"expected {name} to be a {container.__name__.lower()} of ops such as "
            f"torch.ops.aten.add.Tensor, found {wrong[0]!r}"
        )


@dataclasses.dataclass(frozen=True)
class Options:
    """What `torch.compile(..., options=...)` may set. docs/usage.md describes each."""

    dump_dir: str | os.PathLike[str] | None = None
    buckets: Sequence[int] = ()
    cuda_graphs: bool = True
    cache: bool = True
    keep_copies: bool = False
    matvec_threads: int | None = None
    matvec_loads: int | None = None
    matmul_rows: int | None = None
    matmul_columns: int | None = None
    matmul_splits: int | None = None
    attention_split_keys: int | None = None
    attention_wgmma: bool = False
    overlap: bool = True
    strict: bool = False
    ops: Collection[Any] | None = None
    required_ops: Collection[Any] | None = None
    fallback: Literal["eager", "inductor"] = "eager"
    decompositions: Mapping[Any, Callable[..., Any]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.buckets, Sequence) or not all(
            type(size) is int and size > 0 for size in self.buckets
        ):
            raise ValueError(
                f"expected buckets to be a list of positive sizes, found {self.buckets!r}"
            )
        if self.fallback not in ("eager", "inductor"):
            raise ValueError(
                f"expected fallback to be 'eager' or 'inductor', found {self.fallback!r}"
            )
        for name in ("ops", "required_ops"):
            _check_ops(name, getattr(self, name), Collection, OpOverload | OpOverloadPacket)
        _check_ops("decompositions", self.decompositions, Mapping, OpOverload)

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in given or {}:
            if name not in known:
                raise ValueError(f"unknown xopt option {name!r}; known: {', '.join(known)}")
        return cls(**(given or {}))
