import pytest

from tests.features.samples import make_label_map


@pytest.fixture(params=range(8))
def label_map(request):
    """Three irregular labels and background, from speckle to smooth patches."""
    seed = request.param
    return make_label_map(seed, (40 + seed, 64 + seed), scale=0.4 + seed / 3)
