"""Streamed jobs come back in turn, and no more are made than are needed."""

from functools import partial

import pytest

from msss.runtime import parallel


def test_results_come_in_turn_and_jobs_may_stream_too():
    def job(count):
        return sum(parallel.stream((partial(int, i) for i in range(count)), 2))

    found = list(parallel.stream((partial(job, count) for count in range(20)), 3))
    assert found == [count * (count - 1) // 2 for count in range(20)]


def test_a_failure_stops_the_stream():
    made = []

    def jobs():
        for i in range(100):
            made.append(i)
            yield partial(divmod, 1, i - 2)

    with pytest.raises(ZeroDivisionError):
        list(parallel.stream(jobs(), 3))
    assert len(made) == 6
