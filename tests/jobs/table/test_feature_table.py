import numpy as np

from jobs.store.records import Origin, SkippedFile
from jobs.table.feature_table import read_table
from tests.jobs.store.synthetic_store import add_images, commit_change, make_image


def test_read_table_gives_reason_for_each_omitted_image(store):
    selected = [make_image("b", age="40"), make_image("a", age="50")]
    add_images(store, [selected[0], make_image("child", age="9")])
    add_images(store, [make_image("clinical"), selected[1]])
    add_images(store, [make_image("new")], with_features=False)
    broken = SkippedFile("broken", Origin("/broken.jpg", "1"), "truncated")
    commit_change(store, exclusions={"clinical": "synthetic"}, skipped_files={"/broken.jpg": broken})
    table = read_table(store, "fractal", where="age >= 18")
    assert table.left_out == {"child": "filtered", "clinical": "excluded", "new": "stale", "broken": "failed"}
    assert table.rows["id"].tolist() == ["a", "b"]
    np.testing.assert_array_equal(table.read_matrix(), [selected[1].values, selected[0].values])
    np.testing.assert_array_equal(table.read_matrix([1]), [selected[0].values])


def test_read_table_prefixes_reserved_metadata_names(store):
    add_images(store, [make_image("a", width="1", meta_width="2", **{"color.mean": "3"})])
    metadata = read_table(store).metadata.drop(columns="name")
    assert metadata.iloc[0].to_dict() == {"meta_meta_width": "1", "meta_width": "2", "meta_color.mean": "3"}
