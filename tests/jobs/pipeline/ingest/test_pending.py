"""Planning keeps only the rows that differ from the sources."""

from jobs.pipeline.ingest.scan import list_scan_input, scan_sources
from jobs.pipeline.options import PipelineOptions
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from tests.support import get_image_id, get_image_path, get_mask_path, redraw_lesion


def test_only_changed_images_are_pending(run_extract, lesions, store):
    run_extract(lesions)
    get_mask_path(lesions, 1).touch()
    get_image_path(lesions, 2).unlink()
    labels = lesions / "labels.csv"
    labels.write_text(labels.read_text().replace(f"{get_image_id(3)},1", f"{get_image_id(3)},0"))
    redraw_lesion(lesions, 12, seed=100)

    def scan_store(**options):
        state = Store(store).state
        scan_input = list_scan_input(PipelineOptions("ingest", store, **options), state, load_settings())
        return sorted(scan_sources(scan_input, state).pending_ids)

    assert scan_store() == [get_image_id(index) for index in (1, 2, 3, 12)]
    assert scan_store(sources=[str(get_image_path(lesions, 12))]) == [get_image_id(12)]
    assert len(scan_store(repair=True)) == 13
