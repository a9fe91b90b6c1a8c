"""Runs `xopt`. As a subprocess, its LLVM never meets Triton's and its crash is only an error."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .options import Options

Plan = dict[str, Any]


class CompileError(RuntimeError):
    """`xopt` failed. The message has its diagnostics, and a command that repeats them."""


@functools.cache
def find_xopt() -> Path:
    files = importlib.metadata.files("torch-xopt") or []
    return next(Path(str(file.locate())).resolve() for file in files if file.name == "xopt")


def find_ptxas() -> Path:
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise CompileError("xopt needs the ptxas in the package 'triton', which is not installed")
    return Path(triton.origin).parent / "backends/nvidia/bin/ptxas"


def _get_flags(device: torch.device, options: Options) -> list[str]:
    tuning = {
        "keep-copies": options.keep_copies,
        "matvec-threads": options.matvec_threads,
        "matvec-loads": options.matvec_loads,
        "attention-split-keys": options.attention_split_keys,
        "attention-wgmma": options.attention_wgmma,
    }
    target = ["--emulate"]
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        arch = f"sm_{gpu.major}{gpu.minor}{'a' if gpu.major == 9 else ''}"
        if gpu.major < 8 or torch.version.hip:
            raise CompileError(f"xopt needs an NVIDIA GPU of sm_80 or later; {gpu.name} is {arch}")
        if options.attention_wgmma and gpu.major != 9:
            raise CompileError(f"attention_wgmma needs sm_90a; {gpu.name} is {arch}")
        tuning["multiprocessors"] = gpu.multi_processor_count
        target = [f"--arch={arch}", f"--ptxas={find_ptxas()}"]
    settings = " ".join(f"{name}={value:d}" for name, value in tuning.items() if value is not None)
    return [f"--xopt-pipeline={settings}", *target]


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
    plan: Plan = json.loads(_run(text, [*_get_flags(device, Options()), "--emit=plan"]))
    return plan


@contextlib.contextmanager
def compile_bundle(text: str, device: torch.device, options: Options) -> Iterator[Path]:
    """Yields the bundle's folder, which stays afterwards only under `dump_dir`."""
    flags = _get_flags(device, options)
    with tempfile.TemporaryDirectory(prefix="xopt-") as temporary:
        digest = hashlib.sha256(repr((text, flags)).encode()).hexdigest()
        folder = Path(os.path.expanduser(options.dump_dir or temporary), digest[:12])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "input.mlir").write_text(text, encoding="utf-8")
        _run(text, [*flags, "--emit=bundle"], folder)
        if options.dump_dir:
            _run(text, [*flags, "--emit=ptx"], folder / "kernels.ptx")
        yield folder
