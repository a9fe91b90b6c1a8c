import fuzzer
import pytest


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_programs_run_like_eager(xopt, first):
    reports = [fuzzer.check(seed, xopt.device) for seed in range(first, first + 10)]
    assert not any(reports), "\n\n".join(filter(None, reports))
    assert len(xopt.ran) >= 10


def test_a_fault_shrinks_to_its_cause():
    program = fuzzer.Generator(3).run()
    cause = program.lines[1]
    small = fuzzer.shrink(program, lambda other: cause in other.lines)
    assert (small.lines, small.results) == ((cause,), ())
