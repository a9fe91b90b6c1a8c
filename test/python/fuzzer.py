"""Random programs of views, mutations, opaque ops and aliased inputs.

Each runs in eager, under xopt, and under xopt with every copy kept. Values are small integers, so
all three must agree exactly. `python test/python/fuzzer.py FIRST_SEED COUNT` runs many.
"""

import collections
import dataclasses
import functools
import itertools
import logging
import random
import sys
import warnings

import torch
from torch import Tensor

from harness import get_aliasing, get_strides
from torch_xopt import _torch
from torch_xopt.backend import lower_dynamo_graph
from torch_xopt.executable import Executable
from torch_xopt.options import Options
from torch_xopt.partition import partition

calls = []


@torch.library.custom_op("xopt_fuzz::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor | None) -> None:
    calls.append(get_strides(total))
    total += 1 if x is None else x.sum() % 5


@torch.library.custom_op("xopt_fuzz::exchange", mutates_args=["a", "others"])
def exchange(a: Tensor, others: list[Tensor]) -> Tensor:
    calls.append(get_strides([a, others]))
    old = a.clone(memory_format=torch.contiguous_format)
    for other in others:
        other -= 2
    a *= -1
    return old


@torch.library.custom_op("xopt_fuzz::peek", mutates_args=[])
def peek(x: Tensor) -> Tensor:
    return (x + 3).contiguous()


exchange.register_fake(lambda a, others: a.new_empty(a.shape))
peek.register_fake(lambda x: x.new_empty(x.shape))


@dataclasses.dataclass(frozen=True)
class Program:
    # Expressions of `data`, the memory of the inputs.
    inputs: tuple[str, ...]
    lines: tuple[str, ...]
    results: tuple[str, ...]
    shape: tuple[int, ...]
    through_dynamo: bool
    dynamic: bool

    def __str__(self):
        parameters = ", ".join(f"v{i}" for i in range(len(self.inputs)))
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        return "\n    ".join([f"def f({parameters}):", *body])

    def get_function(self):
        scope = get_scope()
        exec(str(self), scope)
        return scope["f"]

    def make_inputs(self, device):
        generator = torch.Generator().manual_seed(0)
        data = [
            torch.randint(-9, 9, self.shape, generator=generator).to(device, torch.float32)
            for _ in range(3)
        ]
        return data, [eval(text, {"data": data}) for text in self.inputs]


def get_scope():
    return {"torch": torch, "ops": torch.ops.xopt_fuzz}


class Generator:
    """Runs each line as it writes it, so that it knows the shapes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scope = get_scope()
        self.names = []

    def tensor(self, name):
        return self.scope[name]

    def pick(self):
        return self.random.choice(self.names + self.names[-3:])

    def slice_of(self, size):
        start = self.random.randrange(size)
        return f"{start}:{self.random.randint(start + 1, size)}:{self.random.choice([1, 1, 1, 2])}"

    def view_of(self, name, x):
        r = self.random
        if x.ndim == 0:
            return f"{name}[None]"
        dim, other = r.randrange(x.ndim), r.randrange(x.ndim)
        size, lead = x.shape[dim], ":, " * dim
        choices = [
            name,
            f"{name}[{lead}{self.slice_of(size)}]",
            f"{name}[{', '.join(map(self.slice_of, x.shape))}]",
            f"{name}[{lead}{r.randrange(size)}]",
            f"{name}.transpose({dim}, {other})",
            f"{name}.chunk(2, {dim})[{r.randrange(min(size, 2))}]",
            f"{name}.unsqueeze({dim})",
        ]
        if size % 2 == 0:
            choices.append(f"{name}.unflatten({dim}, (2, -1))")
        if dim != other:
            choices.append(f"{name}.diagonal(0, {dim}, {other})")
        if x.is_contiguous():
            choices.append(f"{name}.view(-1)")
        return r.choice(choices)

    def operand(self, name=None):
        name = name or self.pick()
        text = self.view_of(name, self.tensor(name)) if self.random.random() < 0.6 else name
        return text, eval(text, self.scope)

    def source_for(self, target):
        """An expression that broadcasts to `target`, and does not share its memory."""
        for _ in range(8):
            text, x = self.operand()
            if x.shape == target.shape[target.ndim - x.ndim :] and x.ndim <= target.ndim:
                break
            if x.numel() >= target.numel():
                start = self.random.randint(0, x.numel() - target.numel())
                text += (
                    f".reshape(-1)[{start}:{start + target.numel()}].reshape({list(target.shape)})"
                )
                break
        else:
            return f"({text}.sum() % 7)"
        is_shared = _torch.shares_memory(eval(text, self.scope), target)
        endings = [".clone()", ".neg()"] + [""] * 2 * (not is_shared)
        return text + self.random.choice(endings)

    def indices(self, size):
        chosen = self.random.sample(range(size), min(size, 2))
        return f"torch.tensor({chosen}, device=v0.device)", len(chosen)

    def expression(self):
        text, x = self.operand()
        choices = [
            lambda: text,
            lambda: self.view_of(text, x),
            lambda: f"{text}.clone()",
            lambda: f"{text}.clone()",
            lambda: f"{text} + {self.source_for(x)}",
            lambda: f"{text} * -1 + 1",
            lambda: f"{text} - {text}.amax(-1, keepdim=True)",
            lambda: f"ops.peek({text})",
            lambda: f"torch.stack([{text}, {text} + 1])" if x.numel() < 200 else text,
            lambda: f"{text}.view(torch.int32).clone().view(torch.float32)",
        ]
        if x.ndim == 2:
            choices.append(lambda: f"({text} @ {text}.t()) % 11")
        return self.random.choice(choices)()

    def mutation(self):
        text, x = self.operand()
        other, y = self.operand()
        apart = "" if _torch.shares_memory(x, y) else other
        choices = [
            lambda: f"{text}.copy_({self.source_for(x)})",
            lambda: f"{text}.add_({self.source_for(x)})",
            lambda: f"{text}.mul_(-1)",
            lambda: f"{text}.fill_({self.random.randrange(9)})",
            lambda: f"{text}.view(torch.int32).bitwise_xor_(-(2**31))",
            lambda: f"ops.accumulate({text}, {apart or None})",
            lambda: f"ops.accumulate({text}, {self.source_for(x)})",
            lambda: f"ops.exchange({text}, [{apart}])",
        ]
        if x.ndim:
            index, count = self.indices(len(x))
            choices += [
                lambda: f"{text}[{index}] = {self.source_for(x[:count])}",
                lambda: f"{text}.index_put_([{index}], {text}[:{count}].clone(), True)",
            ]
        if x.ndim and len(x) > 1:
            choices.append(lambda: f"ops.exchange({text}[:1], [{text}[1:]])")
        if x.ndim and x.is_contiguous() and x.stride(-1) == 1:
            spread = f".expand({list(x.shape)}).contiguous()"
            choices += [
                lambda: f"torch.neg({self.source_for(x)}{spread}, out={text})",
                lambda: f"{text}.view(torch.int16)[..., 1::2].bitwise_xor_(-(2**15))",
            ]
        return self.random.choice(choices)()

    def run(self):
        r = self.random
        shape = r.choice([(4, 4), (6, 8), (3, 4, 6), (40,), (24, 24)])
        data = [torch.ones(shape) for _ in range(3)]
        count, is_aliased = r.randint(1, 3), r.random() < 0.08
        sources = [0 if is_aliased else i for i in range(max(count, 2 * is_aliased))]
        inputs = [
            self.view_of(f"data[{i}]", data[i]) if is_aliased or r.random() < 0.3 else f"data[{i}]"
            for i in sources
        ]
        for i, text in enumerate(inputs):
            self.names.append(f"v{i}")
            self.scope[f"v{i}"] = eval(text, {"data": data})

        lines = []
        for _ in range(r.randint(2, 8)):
            line = self.mutation() if r.random() < 0.55 else self.expression()
            name = f"v{len(self.names)}"
            is_statement = " = " in line or "accumulate" in line or "xor" in line
            lines.append(line if is_statement else f"{name} = {line}")
            exec(lines[-1], self.scope)
            self.names += [name] * (not is_statement)
        results = r.sample(self.names, r.randint(0, min(3, len(self.names))))
        through_dynamo = is_aliased or r.random() < 0.04
        dynamic = through_dynamo and r.random() < 0.3
        return Program(tuple(inputs), tuple(lines), tuple(results), shape, through_dynamo, dynamic)


def run_each(functions, counts):
    """One function that runs several, each on its own share of the arguments."""

    def run(*args):
        rest = iter(args)
        return [f(*itertools.islice(rest, n)) for f, n in zip(functions, counts, strict=True)]

    return run if len(functions) > 1 else lambda *args: [functions[0](*args)]


def make_inputs(programs, device):
    data, inputs = zip(*[program.make_inputs(device) for program in programs], strict=True)
    return data, [x for each in inputs for x in each]


def observe(function, programs, device):
    data, inputs = make_inputs(programs, device)
    calls.clear()
    results = function(*inputs)
    values = [x.tolist() for x in _torch.pytree.tree_leaves((results, data))]
    # Functionalization forgets the gaps of an input once all of it is overwritten.
    strides = list(calls) if all(map(_torch.is_dense, inputs)) else []
    return {"values": values, "aliasing": get_aliasing((data, results)), "calls": strides}


class BothWays:
    """A function compiled as usual and with every copy kept, from one trace."""

    def __init__(self, function, programs, device):
        self.keep_copies = False
        if programs[0].through_dynamo:
            torch.compiler.reset()
            backend = functools.partial(lower_dynamo_graph, build=self.build)
            self.run = torch.compile(
                function, backend=backend, fullgraph=True, dynamic=programs[0].dynamic
            )
        else:
            module = _torch.functionalize(function, make_inputs(programs, device)[1])
            runner = self.build(module, partition(module, (), Options()))
            self.run = lambda *args: runner(args)

    def build(self, module, graph):
        both = [Executable(graph, Options(keep_copies=choice)) for choice in (False, True)]
        return lambda args: both[self.keep_copies](args)


def is_fair_refusal(error):
    """PyTorch fails to trace some aliased inputs, and misses the overlap of others."""
    causes = "is not tracked with proxy", "Cannot call numel()", "was compiled for separate tensors"
    return any(cause in str(error) for cause in causes)


def find_fault(programs, device):
    """Says what is wrong, if the programs are valid and xopt does not run them like eager."""
    function = run_each([p.get_function() for p in programs], [len(p.inputs) for p in programs])
    try:
        expected = observe(function, programs, device)
    except (NameError, IndexError, RuntimeError):
        return None
    try:
        compiled = BothWays(function, programs, device)
        for compiled.keep_copies in (False, True):
            actual = observe(compiled.run, programs, device)
            # PyTorch drops a call if nothing can observe its effect.
            remaining = iter(expected["calls"])
            if all(call in remaining for call in actual["calls"]):
                actual["calls"] = expected["calls"]
            for what in expected:
                if actual[what] != expected[what]:
                    return f"other {what}" + " with every copy kept" * compiled.keep_copies
    except Exception as error:
        if not (programs[0].through_dynamo and is_fair_refusal(error)):
            return f"{type(error).__name__}: {error}"
    return None


def shrink(program, is_faulty):
    """Drops lines and results for as long as the fault stays."""
    for field in ("results", "lines", "results", "lines"):
        for i in reversed(range(len(getattr(program, field)))):
            parts = getattr(program, field)
            smaller = dataclasses.replace(program, **{field: parts[:i] + parts[i + 1 :]})
            if is_faulty(smaller):
                program = smaller
    return program


def explain_fault(seed, program, device):
    fault = find_fault([program], device)
    if fault is None:
        return None
    program = shrink(program, lambda other: (find_fault([other], device) or "")[:12] == fault[:12])
    settings = dataclasses.replace(program, lines=(), results=())
    return f"seed {seed}: {find_fault([program], device)}\n{settings!r}\n{program}"


def check(seeds, device):
    """Returns a report of each failure. Like programs share a graph, to save time."""
    groups = collections.defaultdict(dict)
    for seed in seeds:
        program = Generator(seed).run()
        is_dense = all(map(_torch.is_dense, program.make_inputs("cpu")[1]))
        groups[str(seed) if program.through_dynamo else is_dense][seed] = program
    reports = []
    for group in groups.values():
        if fault := find_fault(list(group.values()), device):
            alone = [explain_fault(seed, program, device) for seed, program in group.items()]
            reports += list(filter(None, alone)) or [f"seeds {list(group)} together: {fault}"]
    return reports


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    seeds, failures = range(first, first + count), 0
    for done in range(0, count, 25):
        for report in check(
            seeds[done : done + 25], "cuda" if torch.cuda.is_available() else "cpu"
        ):
            failures += 1
            print(report, end="\n\n", flush=True)
        print(f"{min(done + 25, count)} programs, {failures} failed", file=sys.stderr, flush=True)
    sys.exit(failures != 0)
