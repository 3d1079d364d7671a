import pytest

from cluster.job_arguments import build_lifetime_arguments


@pytest.mark.parametrize(("walltime", "lifetime"), [("00:10:00", "480s"), ("1-00:00:00", "86100s")])
def test_worker_lifetime_ends_before_walltime(walltime, lifetime):
    assert build_lifetime_arguments(walltime)[:2] == ["--lifetime", lifetime]
