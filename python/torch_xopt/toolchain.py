"""Runs `xopt`. As a subprocess, its LLVM never meets Triton's and its crash is only an error."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from . import cache
from .options import Options

Plan = dict[str, Any]


class CompileError(RuntimeError):
    """`xopt` failed. The message has its diagnostics, and a command that repeats them."""


class Bundle(NamedTuple):
    plan: bytes
    kernels: bytes


class Target(NamedTuple):
    """A GPU, or without an `arch` the emulator."""

    arch: str | None = None
    multiprocessors: int | None = None

    @classmethod
    def of(cls, device: torch.device) -> Self:
        if device.type != "cuda":
            return cls()
        gpu = torch.cuda.get_device_properties(device)
        arch = f"sm_{gpu.major}{gpu.minor}{'a' if gpu.major == 9 else ''}"
        if gpu.major < 8 or torch.version.hip:
            raise CompileError(f"xopt needs an NVIDIA GPU of sm_80 or later; {gpu.name} is {arch}")
        return cls(arch, gpu.multi_processor_count)


@functools.cache
def find_xopt() -> Path:
    files = importlib.metadata.files("torch-xopt") or []
    return next(Path(str(file.locate())).resolve() for file in files if file.name == "xopt")


def find_ptxas() -> Path:
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise CompileError("xopt needs the ptxas in the package 'triton', which is not installed")
    return Path(triton.origin).parent / "backends/nvidia/bin/ptxas"


def _get_flags(target: Target, options: Options) -> list[str]:
    if options.attention_wgmma and target.arch not in (None, "sm_90a"):
        raise CompileError(f"attention_wgmma needs sm_90a, and the target is {target.arch}")
    tuning = {
        "keep-copies": options.keep_copies,
        "multiprocessors": target.multiprocessors,
        "matvec-threads": options.matvec_threads,
        "matvec-loads": options.matvec_loads,
        "matmul-rows": options.matmul_rows,
        "matmul-columns": options.matmul_columns,
        "matmul-splits": options.matmul_splits,
        "attention-split-keys": options.attention_split_keys,
        "attention-wgmma": options.attention_wgmma,
        "overlap": options.overlap,
    }
    settings = [f"{name}={value:d}" for name, value in tuning.items() if value is not None]
    if options.buckets:
        settings.append(f"buckets={','.join(map(str, options.buckets))}")
    return [
        f"--xopt-pipeline={' '.join(settings)}",
        f"--arch={target.arch}" if target.arch else "--emulate",
    ]


def _run(text: str, flags: list[str], output: Path | None = None) -> str:
    command = [str(find_xopt()), "--mlir-print-op-on-diagnostic=false", *flags]
    done = subprocess.run(
        [*command, "-o", output or "-"],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return done.stdout
    folder = Path(tempfile.mkdtemp(prefix="xopt-failure-"))
    (folder / "input.mlir").write_text(text, encoding="utf-8")
    repeat = shlex.join([*command, str(folder / "input.mlir"), "-o", str(folder / "output")])
    raise CompileError(
        f"xopt failed with status {done.returncode}:\n{done.stderr}\nTo repeat it:\n  {repeat}"
    )


def compile_plan(text: str, device: torch.device) -> Plan:
    flags = _get_flags(Target.of(device), Options())
    plan: Plan = json.loads(_run(text, [*flags, "--emit=plan"]))
    return plan


@functools.cache
def _identify(tool: Path) -> str:
    with tool.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compile_bundle(text: str, target: Target, options: Options) -> Bundle:
    flags = _get_flags(target, options)
    names = "plan.json", "kernels.cubin" if target.arch else "kernels.so"

    def build() -> tuple[bytes, ...]:
        assembler = [f"--ptxas={find_ptxas()}"] if target.arch else []
        with tempfile.TemporaryDirectory(prefix="xopt-") as folder:
            _run(text, [*flags, *assembler, "--emit=bundle"], Path(folder))
            return tuple(Path(folder, name).read_bytes() for name in names)

    # The emulator's code uses the vector instructions of this processor.
    backend = _identify(find_ptxas()) if target.arch else torch.backends.cpu.get_cpu_capability()
    key = hashlib.sha256(repr((text, flags, _identify(find_xopt()), backend)).encode()).hexdigest()
    bundle = Bundle(*(cache.fetch(key, build) if options.cache else build()))
    if options.dump_dir:
        folder = Path(os.path.expanduser(options.dump_dir), key[:12])
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in zip(("input.mlir", *names), (text.encode(), *bundle), strict=True):
            (folder / name).write_bytes(contents)
        _run(text, [*flags, "--emit=ptx"], folder / "kernels.ptx")
    return bundle
