import numba
import numpy as np
import pytest

from features import simd


def test_padded_load_is_zero_beyond_the_array():
    @numba.njit
    def copy_lanes(values, index, result):
        simd.store(result, 0, simd.load_padded(values, index, 8))

    values = np.arange(1, 30, dtype=np.int16)[:10]
    for index in range(10):
        result = np.empty(8, np.int16)
        copy_lanes(values, index, result)
        assert result.tolist() == np.pad(values, (0, 8))[index : index + 8].tolist()


def test_bounds_checking_covers_the_last_lane():
    @numba.njit(boundscheck=True)
    def sum_values(values, index):
        return simd.sum_lanes(simd.load(values, index, 4))

    assert sum_values(np.int8([1, -2, 3, -4, 5]), 1) == 2
    with pytest.raises(IndexError):
        sum_values(np.int8([1, -2, 3, -4, 5]), 2)
