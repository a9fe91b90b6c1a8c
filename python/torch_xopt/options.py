import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self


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
    attention_split_keys: int | None = None
    attention_wgmma: bool = False
    overlap: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.buckets, Sequence) or not all(
            type(size) is int and size > 0 for size in self.buckets
        ):
            raise ValueError(
                f"expected buckets to be a list of positive sizes, found {self.buckets!r}"
            )

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in given or {}:
            if name not in known:
                raise ValueError(f"unknown xopt option {name!r}; known: {', '.join(known)}")
        return cls(**(given or {}))
