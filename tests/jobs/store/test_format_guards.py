"""Names and hashes that released stores depend on. msgspec reads a renamed field as its default."""

from dataclasses import fields
from hashlib import blake2b

import pytest

from features.quality import Quality
from jobs.settings.loading import load_settings
from jobs.store import records
from jobs.store.erased import ErasedImages
from jobs.store.fingerprints import Fingerprints
from jobs.store.history import ImageHistory
from jobs.store.model_records import ModelRecord
from jobs.store.moves import Move
from jobs.store.root_metadata import RootMetadata

STORED_FIELDS = {
    records.Annotation: "melanoma malignant conflict patients lesions centre metadata",
    records.Origin: "url stamp mask_url mask_stamp",
    records.ImageRow: (
        "id origin content_hash perceptual_hash width height orientation "
        "shape array index arrival annotation mask_hash withheld_mask label_withheld "
        "reader_version mask_reader_version"
    ),
    records.SkippedFile: "id origin reason retry compared_with reader_version",
    records.ArrayInfo: "shard_bytes metadata_crc",
    records.Quality: "mask_source area confidence low_confidence cut_by_frame tiny several_pieces grayscale",
    records.Recipe: "depends_on columns libraries",
    records.FeatureBlock: "array recipes ids inputs quality",
    records.ExtractionFailure: "id input recipes reason retry",
    records.SourceLocations: "sources masks labels found_tables",
    records.Lease: "token host pid process_started expires",
    records.Run: (
        "number command host started versions updated outcome stage "
        "done total dashboard ingested measured failed gone computed cpu_seconds"
    ),
    records.Commit: (
        "number lease runs settings places arrays "
        "images set_aside ruled_out recipes blocks unmeasured unreferenced "
        "erased is_snapshot purge_before compacted_into history"
    ),
    ErasedImages: "salt ids urls content_hashes filters",
    ModelRecord: "directory command created image_ids erased_count",
    ImageHistory: "ids latest_rows urls content_hashes",
    Move: "target start stop info created",
    RootMetadata: "format fences",
}
RELEASED_FINGERPRINTS = {
    "graph": "d2b141f03e44a44a",
    "abruptness": "6fa1da743f04acaa",
    "fractal": "d3b3c59446ef5ca3",
    "color": "97d66a58991d6a6b",
    "conventional": "56ff4b114ae367ef",
    "embedding": "a6998ada3e1d0076",
}


@pytest.mark.parametrize("record_class", STORED_FIELDS, ids=lambda record_class: record_class.__name__)
def test_record_keeps_stored_field_names(record_class):
    assert set(STORED_FIELDS[record_class].split()) <= set(record_class.__struct_encode_fields__)


def test_default_family_fingerprints_match_release():
    # A store or a model of the release has saved this value, which was the default.
    settings = load_settings(stored_settings={"embedding": {"views": ["crop", "frame"]}})
    assert Fingerprints(settings, list(RELEASED_FINGERPRINTS)).recipe_keys == RELEASED_FINGERPRINTS


def test_default_segmenter_fingerprint_matches_release():
    assert Fingerprints(load_settings(), [])._segmenter_key == "a1aa129b6dc82f44"


def test_erasure_digests_keep_their_algorithm():
    salt = bytes(range(16))
    expected = blake2b(b"ISIC_0000001", digest_size=16, salt=salt).hexdigest()
    assert ErasedImages(salt).make_update(ids=["ISIC_0000001"]).ids == {expected}


def test_stored_quality_has_every_computed_field():
    assert tuple(field.name for field in fields(Quality)) == records.Quality.__struct_fields__
