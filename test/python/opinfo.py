"""Compares the backend with eager on PyTorch's own database of ops and sample inputs.

It is a program of its own, since importing the database changes PyTorch's global settings.
"""

import argparse
import collections
import copy
import itertools
import logging
import random
import sys
import warnings

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from harness import get_aliasing
from torch_xopt.executable import Executable

# Only the sizes and types of their results are specified.
UNINITIALIZED = ("empty", "new_empty")


def get_tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


class Case:
    """Some samples of one op, as one function of their tensors."""

    def __init__(self, op, samples, dynamic=False):
        self.op, self.dynamic = op, dynamic
        arguments = [(x.input, x.args, x.kwargs) for x in samples]
        self.leaves, self.structure = tree_flatten(arguments)
        self.are_learned = [x.requires_grad for x in get_tensors(arguments)]
        # Samples share tensors, which some ops update.
        copies = [copy.deepcopy([x.detach() for x in get_tensors(each)]) for each in arguments]
        self.tensors = get_tensors(copies)

    def call(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        samples = self.structure.unflatten(leaves)
        return tree_leaves([self.op.op(x, *args, **kwargs) for x, args, kwargs in samples])

    def run(self, backend=None, convert=lambda x: x):
        def function(*tensors):
            return self.call(*tensors)

        if backend:
            # Dynamo cannot follow every wrapper of the database, and AOTAutograd can.
            whole = torch.compiler.allow_in_graph(function)
            torch.compiler.reset()
            function = torch.compile(
                lambda *x: whole(*x), backend=backend, fullgraph=True, dynamic=self.dynamic
            )
        tensors = tree_map_only(torch.Tensor, convert, copy.deepcopy(self.tensors))
        torch.manual_seed(0)
        if not any(self.are_learned):
            return function(*tensors) + tensors
        learned = [x.requires_grad_() for x in itertools.compress(tensors, self.are_learned)]
        results = [x for x in function(*tensors) if getattr(x, "requires_grad", False)]
        weights = [
            torch.arange(x.numel()).reshape(x.shape).remainder(5).sub(1).to(x) for x in results
        ]
        gradients = torch.autograd.grad(results, learned, weights, materialize_grads=True)
        return [x.clone() for x in gradients]

    def check(self, backend):
        actual, expected = self.run(backend), self.run()
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            if self.op.name.startswith(UNINITIALIZED):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                continue
            try:
                torch.testing.assert_close(ours, theirs, equal_nan=True)
            except AssertionError:
                if not self.is_as_exact(index, ours, theirs):
                    raise
        if all(getattr(x, "layout", torch.strided) == torch.strided for x in expected):
            assert get_aliasing(actual) == get_aliasing(expected), "the aliasing differs"

    def is_as_exact(self, index, ours, theirs):
        """Whether a result is no further than eager's from the one in f64."""
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype) or not ours.is_floating_point():
            return False
        exact = self.run(convert=lambda x: x.double() if x.is_floating_point() else x)[index]
        differs = (ours != theirs) & ~(ours.isnan() & theirs.isnan())
        errors = [(x.double() - exact)[differs].abs().max() for x in (ours, theirs)]
        return bool(errors[0] <= errors[1])


def attempt(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    return None


def judge(op, samples, reports, dynamic):
    """Yields an outcome, and what there is to say about it, for all samples or for each."""
    case = Case(op, samples, dynamic)
    reports.clear()
    error = attempt(case.check, "xopt")
    if not error:
        calls = {f"{x.op}: {x.reason}" for report in reports for x in report.fallbacks}
        yield "fallback" if calls else "native" if reports else "no graph", sorted(calls)
    elif len(samples) > 1:
        outcomes = [x for sample in samples for x in judge(op, [sample], reports, dynamic)]
        yield from outcomes
        is_explained = any(outcome in ("FAILED", "untraceable") for outcome, _ in outcomes)
        if not is_explained and not attempt(case.check, "aot_eager"):
            yield "FAILED", [f"only together: {error}"]
    elif attempt(case.check, "aot_eager"):
        yield "untraceable", []
    else:
        yield "FAILED", [f"{samples[0].summary()}: {error}"]


def judge_errors(op, samples):
    """The same for inputs that eager refuses."""
    for sample in samples:
        case = Case(op, [sample])
        if attempt(case.run, "xopt"):
            yield "refused", []
        elif attempt(case.run, "aot_eager"):
            yield "FAILED", [f"{sample.summary()} should raise: {attempt(case.run)}"]
        else:
            yield "untraceable", []


def is_refused(op, sample):
    return attempt(lambda: Case(op, [sample]).run()) is not None


def draw(op, dtype, args):
    if args.errors:
        samples = [x.sample_input for x in op.error_inputs(args.device)]
        return [x for x in samples if is_refused(op, x)]
    samples = list(op.sample_inputs(args.device, dtype, requires_grad=args.backward))
    random.Random(args.seed).shuffle(samples)
    return [x for x in samples[: args.samples] if not is_refused(op, x)]


def applies(op, dtype, args):
    if args.names and op.name not in args.names:
        return False
    if args.errors:
        return op.error_inputs_func and dtype == torch.float32
    dtypes = op.supported_backward_dtypes if args.backward else op.supported_dtypes
    return dtype in dtypes(args.device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the ops to run; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ops", type=int, help="how many pairs of an op and a dtype to draw")
    parser.add_argument("--samples", type=int, default=6, help="the most inputs for each pair")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtypes", default="float32,bfloat16,int64")
    parser.add_argument("--dynamic", action="store_true", help="make the sizes symbolic")
    parser.add_argument("--backward", action="store_true", help="compare gradients instead")
    parser.add_argument("--errors", action="store_true", help="try the inputs that eager refuses")
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_grad_enabled(args.backward)
    # A seed that is set while tracing would not be set when the graph runs.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    reports, call = [], Executable.consume

    def record(self, arguments):
        results = call(self, arguments)
        reports.append(self.report)
        return results

    Executable.consume = record
    dtypes = [getattr(torch, name) for name in args.dtypes.split(",")]
    pairs = [(op, dtype) for op in database.op_db for dtype in dtypes if applies(op, dtype, args)]
    if args.ops:
        pairs = random.Random(args.seed).sample(pairs, args.ops)

    counts = collections.Counter()
    for op, dtype in pairs:
        samples = draw(op, dtype, args)
        outcomes = (
            judge_errors(op, samples) if args.errors else judge(op, samples, reports, args.dynamic)
        )
        found = collections.defaultdict(set)
        for outcome, notes in outcomes if samples else [("no sample", [])]:
            found[outcome].update(notes)
        outcome = next((x for x in ("FAILED", "fallback", "native") if x in found), min(found))
        counts[outcome] += 1
        print(outcome, op.full_name, dtype, *sorted(found[outcome]), sep=" | ", flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in sorted(counts.items())))
    return counts["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main())
