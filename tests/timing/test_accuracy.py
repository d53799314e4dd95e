"""The shipped constants against AMD's measurements, on rows that they were not fitted to."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import timing_accuracy

MEASURED = Path(__file__).parents[3] / "shared" / "measured" / "code-objects.csv"


@pytest.mark.sweep
def test_estimates_of_aiters_kernels_are_close():
    rows = timing_accuracy.read_rows(MEASURED)
    if rows is None:
        pytest.skip("needs AITER's kernels and their measured times")
    errors = np.abs(np.concatenate(list(timing_accuracy.errors_by_family(rows[::13]).values())))
    assert len(errors) > 90
    assert np.median(errors) <= 0.08
    assert np.percentile(errors, 90) <= 0.2
