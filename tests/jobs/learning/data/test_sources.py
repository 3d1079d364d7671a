import numpy as np
import pandas as pd
import pytest

from jobs.learning.data.sources import assign_sources


def list_sources(sizes, centre="", **metadata):
    rows = pd.DataFrame(sizes, columns=["width", "height"]).assign(centre=centre)
    return assign_sources(rows, pd.DataFrame(metadata, rows.index)).tolist()


def test_similar_and_rotated_sizes_are_one_source():
    jittered = np.random.default_rng(0).integers((750, 555), (770, 578), (40, 2)).tolist()
    sizes = [*jittered, *[(768, 576)] * 3, (576, 768), (600, 450), (256, 192), (256, 256)]
    assert list_sources(sizes) == [*["768 x 576"] * 44, "600 x 450", "256 x 192", "256 x 256"]


def test_centre_precedes_source_column_which_precedes_size():
    sources = list_sources(
        [(60, 45)] * 12, ["Graz"] + [""] * 11, Dataset=["a"] * 5 + ["A"] + ["b"] * 5 + ["NA"]
    )
    assert sources == ["Graz", *["a"] * 5, *["b"] * 5, "60 x 45"]


@pytest.mark.parametrize("values", [["train", "Test"] * 6, [f"{index}.jpg" for index in range(12)]])
def test_split_or_file_name_column_is_not_a_source(values):
    assert set(list_sources([(60, 45)] * 12, source=values)) == {"60 x 45"}
