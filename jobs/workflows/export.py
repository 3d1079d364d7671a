"""The export workflow."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jobs.errors import ConfigError, UserError
from jobs.io.atomic import resolve_output_path
from jobs.io.overwrite import OutputGuard
from jobs.io.types import Config, Location, Overrides
from jobs.report.text import format_counts
from jobs.schema.results.outputs import ExportResult
from jobs.table.export import is_subset_of_export, write_csv_table, write_parquet_table
from jobs.table.feature_table import FeatureTable, read_table


def _write_zarr_table(table: FeatureTable, path: Path) -> None:
    # xarray and Dask are slow to import, and the other formats need neither.
    from jobs.table.xarray_dataset import write_zarr_dataset

    write_zarr_dataset(table, path)


_WRITERS = {".csv": write_csv_table, ".parquet": write_parquet_table, ".zarr": _write_zarr_table}


def run_export(
    *,
    store: Location,
    out: Location,
    families: str | Sequence[str] | None,
    where: str | None,
    config: Config,
    overrides: Overrides,
    overwrite: bool,
) -> ExportResult:
    """Write a store's current rows to one table. See `jobs.export.export`."""
    resolve_output_path(out)  # Rejects a URL before any message quotes it.
    suffix = Path(out).suffix.lower()
    if suffix not in _WRITERS:
        raise ConfigError(f"Unknown format for --out {out}: expected one of {', '.join(_WRITERS)}.")
    table = read_table(store, families, where, config=config, overrides=overrides)
    left_out_counts = dict(Counter[str](table.left_out.values()))
    if table.rows.empty:
        remedy = "Run the extract command, or pass the computed --families"
        if "filtered" in left_out_counts:
            remedy = "Check --where"
        reasons = format_counts(left_out_counts) or "it is empty"
        raise UserError(f"{table.store.url} has no row to export ({reasons}). {remedy}.")
    guard = OutputGuard(
        "export", overwrite=overwrite, inputs=[config], is_reproducible=partial(is_subset_of_export, table)
    )
    with guard.write(out, is_directory=suffix == ".zarr") as temporary_path:
        _WRITERS[suffix](table, temporary_path)
    return ExportResult(
        out=str(out), rows=len(table.rows), features=len(table.columns), left_out=left_out_counts
    )
