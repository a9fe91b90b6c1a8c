"""Saved files. docs/serving.md describes the format, which holds no Python code."""

import dataclasses
import json
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _runtime, _torch, toolchain, tracing
from ._torch import pytree
from .cache import write_atomically
from .dispatch import Dispatcher, Route
from .executable import Executable
from .importer import ELEMENT_TYPES, Call, Interface, Recipe, collectives, is_portable, views
from .options import Options
from .tracing import Check, Signature

_FUNCTIONS: dict[str, Any] = {
    "getitem": operator.getitem,
    "communicate": collectives.communicate,
    "window": views.window,
    "window_scatter": views.window_scatter,
    "clone_preserve_strides": _torch.clone_preserve_strides,
}
_NAMED = torch.dtype, torch.layout, torch.memory_format


class _Writer:
    def __init__(self, target: toolchain.Target, options: Options) -> None:
        self._target, self._options = target, options
        self.parts: list[bytes] = []

    def _add_part(self, contents: bytes) -> int:
        """The manifest is part 0."""
        self.parts.append(contents)
        return len(self.parts)

    def _encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, list | tuple):
            return [*map(self._encode, value)]
        if isinstance(value, float):
            return {"float": repr(value)}
        if isinstance(value, _NAMED):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": None if value == self._device else str(value)}
        if isinstance(value, _torch.OpOverload):
            return {"op": str(value)}
        for name, function in _FUNCTIONS.items():
            if value is function:
                return {"function": name}
        raise ValueError(f"xopt: cannot save a function that depends on {value!r}")

    def _encode_constant(self, tensor: torch.Tensor) -> dict[str, Any]:
        if tensor.dtype not in ELEMENT_TYPES:
            raise ValueError(f"xopt: cannot save a constant of {tensor.dtype}")
        storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage().cpu())
        return {
            "type": ELEMENT_TYPES[tensor.dtype],
            "sizes": [*tensor.shape],
            "strides": [*tensor.stride()],
            "on_device": tensor.device == self._device,
            "part": self._add_part(
                bytes(storage[int(tensor.storage_offset()) * tensor.itemsize :].tolist())
            ),
        }

    def _encode_signature(self, trace: tracing.Trace) -> dict[str, Any]:
        wanted, checks = trace.signature.wanted, []
        for check in trace.signature.checks:
            ends = [check.path, *[check.expected] * (check.kind == "same")]
            if len({*map(tracing.is_argument, ends)}) > 1:
                raise ValueError(
                    "xopt: cannot save a call whose argument is also one of the weights"
                )
            if tracing.is_argument(check.path) and check[1:] != ("text", str(self._device)):
                checks.append(check)
        if not all(map(tracing.is_argument, wanted[len(trace.inputs) :])):
            raise ValueError("xopt: cannot save a function that returns a part of its own state")
        return {
            "inputs": [x.name for x in trace.inputs],
            "weights": [*trace.weights.items()],
            "paths": self._encode([x if tracing.is_argument(x) else None for x in wanted]),
            "checks": self._encode(checks),
        }

    def encode(self, trace: tracing.Trace) -> dict[str, Any]:
        graph, self._device = trace.graph, trace.graph.device
        if not all(map(is_portable, [*graph.scalars, *trace.conditions])):
            raise ValueError("xopt: cannot save a function that computes with sizes as floats")
        names = [name for x in trace.weights.values() for name in x[:1]]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"xopt: cannot save two weights that are both called '{twice[0]}'")
        text = graph.get_text()
        bundle = toolchain.compile_bundle(text, self._target, self._options)
        return self._encode_signature(trace) | {
            "source": self._add_part(text.encode()),
            "plan": self._add_part(bundle.plan),
            "kernels": self._add_part(bundle.kernels),
            "conditions": trace.conditions,
            "constants": [*map(self._encode_constant, graph.constants)],
            "scalars": graph.scalars,
            "symbol_scalars": graph.symbol_scalars,
            "numbers": self._encode(graph.numbers),
            "tensors": graph.tensors,
            "updated": graph.updated,
            "offsets": graph.offsets,
            "calls": [self._encode([x.name, x.recipe, x.results, x.obstacle]) for x in graph.calls],
            "outputs": self._encode(graph.outputs),
            "places": None if graph.places is None else [*map(dataclasses.asdict, graph.places)],
            "leaves": self._encode(trace.leaves),
            "structure": pytree.treespec_dumps(trace.structure),
        }


def save(
    path: str | os.PathLike[str],
    traces: Sequence[tracing.Trace],
    target: toolchain.Target,
    options: Options,
) -> None:
    writer = _Writer(target, options)
    manifest = json.dumps({"arch": target.arch, "traces": [*map(writer.encode, traces)]})
    write_atomically(Path(path), _runtime.pack_archive(manifest.encode(), *writer.parts))


class _Reader:
    def __init__(
        self,
        parts: Sequence[bytes],
        weights: Mapping[str, torch.Tensor],
        device: torch.device,
        options: Options,
    ) -> None:
        self._parts, self._weights, self._device, self._options = parts, weights, device, options

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._decode, value)]
        if not isinstance(value, dict):
            return value
        ((kind, name),) = value.items()
        if kind == "float":
            return float(name)
        if kind == "device":
            return torch.device(name or self._device)
        if kind == "function":
            return _FUNCTIONS[name]
        found = getattr(torch, name) if kind == "torch" else _torch.find_op(name)
        if not isinstance(found, (*_NAMED, _torch.OpOverload)):
            raise RuntimeError(f"xopt: the file needs the op {name}; import what defines it")
        return found

    def _to_recipe(self, decoded: Any) -> Recipe:
        kind, detail, parts = decoded
        return Recipe(kind, detail, [*map(self._to_recipe, parts)])

    def _read_constant(self, described: dict[str, Any]) -> torch.Tensor:
        dtype = next(x for x, name in ELEMENT_TYPES.items() if name == described["type"])
        device = self._device if described["on_device"] else "cpu"
        data = torch.tensor([*self._parts[described["part"]]], dtype=torch.uint8, device=device)
        return data.view(dtype).as_strided(described["sizes"], described["strides"])

    def _find_weight(self, names: list[str]) -> str:
        for name in names:
            if name in self._weights:
                return name
        raise KeyError(f"xopt: the weights lack '{names[0]}'")

    def _read_signature(self, trace: dict[str, Any]) -> Signature:
        def to_path(steps: Any) -> tracing.Path:
            return tuple(map(tuple, steps))

        weights = {i: self._find_weight(names) for i, names in trace["weights"]}
        paths = [
            (("root", 0), ("item", weights[i])) if path is None else to_path(path)
            for i, path in enumerate(self._decode(trace["paths"]))
        ]
        checks = [
            Check(to_path(path), kind, to_path(expected) if kind == "same" else expected)
            for path, kind, expected in self._decode(trace["checks"])
        ]
        return Signature(paths, checks)

    def read(self, trace: dict[str, Any]) -> Route:
        if not all(map(is_portable, [*trace["scalars"], *trace["conditions"]])):
            raise RuntimeError("xopt: the file holds Python code, which no saved file does")
        interface = Interface(
            device=self._device,
            constants=[*map(self._read_constant, trace["constants"])],
            numbers=[*map(self._to_recipe, self._decode(trace.get("numbers", [])))],
            calls=[
                Call(name, self._to_recipe(recipe), results, obstacle)
                for name, recipe, results, obstacle in self._decode(trace["calls"])
            ],
            outputs=self._to_recipe(self._decode(trace["outputs"])),
            **{x: trace[x] for x in ("scalars", "symbol_scalars", "tensors", "updated", "offsets")},
        )
        bundle = toolchain.Bundle(self._parts[trace["plan"]], self._parts[trace["kernels"]])
        executable = Executable(interface, self._options, bundle)
        return Route(
            self._read_signature(trace),
            [self._weights],
            trace["conditions"],
            len(trace["inputs"]),
            self._to_recipe(self._decode(trace["leaves"])),
            pytree.treespec_loads(trace["structure"]),
            lambda inputs: executable,
        )


class Loaded(Dispatcher):
    """What `torch_xopt.load` returns."""

    def __init__(self, routes: list[Route]) -> None:
        super().__init__()
        self._routes = routes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch_or_refuse(args, kwargs)


def load(
    path: str | os.PathLike[str],
    weights: torch.nn.Module | Mapping[str, torch.Tensor] | None = None,
    *,
    device: torch.device | str | None = None,
    cuda_graphs: bool = True,
) -> Loaded:
    """Loads a saved function, which needs no tracing and no compiler."""
    parts = _runtime.read_archive(os.fsencode(path))
    manifest = json.loads(parts[0])
    if isinstance(weights, torch.nn.Module):
        weights = tracing.name_tensors(weights)
    weights = weights or {}
    if manifest["arch"] is None:
        device = "cpu"
    elif device is None:
        device = next((x.device for x in weights.values() if x.is_cuda), "cuda")
    device = torch.device(device)
    if manifest["arch"] and not (device.type == "cuda" and torch.cuda.is_available()):
        raise RuntimeError(f"xopt: {path} is for {manifest['arch']}, and there is no GPU to use")
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    reader = _Reader(parts, weights, device, Options(cuda_graphs=cuda_graphs))
    return Loaded([*map(reader.read, manifest["traces"])])
