"""Scan records, which let a run skip discovery, table parsing and planning if its inputs are unchanged.

A record is the `ScanReport` of a scan that has no row to change. `Commit.get_scan_records` discards it when
the rows change. It is encrypted with the digest of the scan's other inputs, so only a run with equal inputs
can read it. A report can name the files of an erased image, and this also keeps those names out of the store.
"""

import hashlib
import json
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import jobs
from jobs.archive.scan import are_reads_unchanged
from jobs.errors import UserError
from jobs.pipeline.ingest.plan import IngestContext, plan_first_pass
from jobs.pipeline.ingest.removal import check_removal_is_safe, plan_removal
from jobs.pipeline.ingest.report import ScanReport, build_scan_report
from jobs.pipeline.ingest.scan import ScanInput, SourceScan, scan_sources
from jobs.pipeline.options import PipelineOptions
from jobs.store.records import Commit
from jobs.store.state import State

_MAX_RECORD_COUNT = 4
"""Runs that name different sources have a record each."""
_NONCE_BYTES = 12
_PARSER_LIBRARIES = ("beautifulsoup4", "pillow", "pyarrow", "pydicom", "python-calamine")


def find_scan_report(scan_input: ScanInput, state: State, options: PipelineOptions) -> ScanReport | None:
    """Return the recorded report if scanning `scan_input` would reproduce it and change no row."""
    if options.repair or options.accept_replaced:
        return None
    report = _decrypt_report(state.scan_records, _compute_key(scan_input))
    if report is None or (options.prune and (report.gone or not report.is_image_listing_complete)):
        return None
    is_unchanged = are_reads_unchanged(report.reads, scan_input.listing, scan_input.settings.archive)
    return report if is_unchanged else None


def add_scan_record(scan: SourceScan, state: State, apply_commit: Callable[[Commit], None]) -> None:
    """Plan the next run on the listing of a finished run, and record its report if it has nothing to do.

    Parameters
    ----------
    scan : SourceScan
        The scan of the finished run.
    state : State
        The store's contents after that run.
    apply_commit : callable
        Applies a commit to `state` and stores it.
    """
    next_input = replace(scan.scan_input, locations=scan.locations)
    try:
        scan = _repeat_scan(scan, next_input, state)
        removal = plan_removal(state, scan, frozenset(), prune=False)
        if removal.skipped_files and not removal.images:
            # The former URLs of moved files, which the next run would remove.
            apply_commit(removal)
            scan = _repeat_scan(scan, next_input, state)
            removal = plan_removal(state, scan, frozenset(), prune=False)
    except UserError:
        return  # The next run reports it.
    first_pass = plan_first_pass(IngestContext(state, scan))
    if first_pass.items or first_pass.commit != Commit() or removal != Commit():
        return
    if scan.locations == next_input.locations:
        record = _encrypt_report(build_scan_report(scan, state), _compute_key(next_input))
        apply_commit(Commit(scan_records=[record, *state.scan_records][:_MAX_RECORD_COUNT]))


def _repeat_scan(scan: SourceScan, scan_input: ScanInput, state: State) -> SourceScan:
    if not scan.is_current(state):
        scan = scan_sources(scan_input, state)
    check_removal_is_safe(state, scan, prune=False)
    return scan


def _compute_key(scan_input: ScanInput) -> bytes:
    """Return the digest of all inputs of a scan except the rows and the outcomes of its reads."""
    description = [
        scan_input.covers_all_sources,
        scan_input.locations.found_tables,
        scan_input.settings.model_dump(mode="json", include={"archive", "labels"}),
    ]
    data = _compute_program_digest() + scan_input.listing.digest + json.dumps(description).encode()
    return hashlib.sha256(data).digest()


@cache
def _compute_program_digest() -> bytes:
    """Return a digest that includes the source code, because two commits can have one version number."""
    versions = [jobs.__version__, sys.version, *map(version, _PARSER_LIBRARIES)]
    hasher = hashlib.sha256(json.dumps(versions).encode())
    for path in sorted(Path(jobs.__file__).parent.rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.digest()


def _encrypt_report(report: ScanReport, key: bytes) -> bytes:
    # msgspec cannot encode the surrogates of a file name that is not UTF-8.
    data = zlib.compress(json.dumps(msgspec.to_builtins(report)).encode(), level=1)
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, data, None)


def _decrypt_report(records: list[bytes], key: bytes) -> ScanReport | None:
    for record in records:
        with suppress(InvalidTag):
            data = AESGCM(key).decrypt(record[:_NONCE_BYTES], record[_NONCE_BYTES:], None)
            return msgspec.convert(json.loads(zlib.decompress(data)), ScanReport)
    return None
