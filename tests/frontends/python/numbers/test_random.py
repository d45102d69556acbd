"""Random programs on mixed scalars give Python's answer, or raise. `make fuzz` runs many more."""

from collections import Counter

from tests.harness.random_number_kernels import check_numbers, random_number_kernel


def test_answers_or_raises():
    outcomes = Counter()
    for seed in range(150):
        text, arguments = random_number_kernel(seed)
        try:
            outcomes[check_numbers(text, arguments)] += 1
        except AssertionError as error:
            error.add_note(f"{text}{arguments}")
            raise
    assert outcomes["answered"] > 70 and outcomes["raised"] > 10, outcomes
