"""The digits example learns, in one compiled step."""

from examples import digits


def test_held_out_accuracy():
    assert digits.main() > 0.97
    assert digits.step.cache_info().traces == 1
