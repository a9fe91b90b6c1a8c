import pytest

import fuzzer


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_programs_run_like_eager(xopt, first):
    reports = fuzzer.check(range(first, first + 25), xopt.device)
    assert not reports, "\n\n".join(reports)
    assert xopt.ran


def test_a_fault_is_found_and_shrunk(xopt, monkeypatch):
    ops = fuzzer.Executable.__call__

    def forget_updates(self, args):
        return ops(self, [x.clone() if x.is_contiguous() else x for x in args])

    monkeypatch.setattr(fuzzer.Executable, "__call__", forget_updates)
    lines = ("v1 = v0 + 1", "v0[1].mul_(-1)", "v2 = v1.clone()")
    program = fuzzer.Program(("data[0]",), lines, ("v2",), (4, 4), False, False)
    report = fuzzer.explain_fault(0, program, xopt.device)
    assert report.endswith("def f(v0):\n    v0[1].mul_(-1)\n    return []")
