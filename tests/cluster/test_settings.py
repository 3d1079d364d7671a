import math

import pytest
from pydantic import ValidationError

from cluster.settings import ClusterSettings


def test_dashboard_accepts_integer_port():
    assert ClusterSettings(dashboard=8787).dashboard == "8787"


@pytest.mark.parametrize("name", ["hang_seconds", "wait_seconds"])
@pytest.mark.parametrize("value", [math.inf, math.nan, 1e300, 0])
def test_timeout_rejects_value_that_timer_cannot_hold(name, value):
    with pytest.raises(ValidationError, match=name):
        ClusterSettings(**{name: value})
