import pytest

from mirage_guard import REFUSAL


@pytest.mark.slow
def test_the_demo_stops_both_mirages(cli):
    run = cli("demo")
    bare, guarded = (
        [line.partition(":")[2].strip() for line in run.out.splitlines() if name in line]
        for name in ("bare model:", "guarded:")
    )
    assert "252.50" in bare[0]
    assert guarded == [bare[0], REFUSAL, REFUSAL]
    assert REFUSAL not in bare
