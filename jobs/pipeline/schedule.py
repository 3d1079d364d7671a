"""`--every`: repeats a run at a fixed interval until the process is stopped."""

import gc
import logging
import re
import time
from dataclasses import replace
from time import sleep
from typing import NoReturn

from jobs.errors import ConfigError, UserError
from jobs.pipeline.options import PipelineOptions
from jobs.pipeline.runner import execute_run, prepare_run
from jobs.report.text import format_pipeline_result
from jobs.store.errors import StoreBusyError

logger = logging.getLogger("dermascale.schedule")

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_interval(text: str) -> float:
    """Convert an interval such as `30m` or `6h` to seconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise ConfigError(f"--every {text}: expected a number above 0 and one of s, m, h or d, as in 6h.")
    return float(match[1]) * _SECONDS_BY_UNIT[match[2]]


def run_on_schedule(options: PipelineOptions, every: str) -> NoReturn:
    """Run the pipeline repeatedly. A failed run is logged, and the next one follows.

    Parameters
    ----------
    options : PipelineOptions
        `forget` and `repair` apply to the first run only.
    every : str
        The time from the start of one run to the start of the next, such as `30m` or `6h`.

    Raises
    ------
    UserError
        If `every` or `options` is invalid, so that the first run cannot start.
    """
    interval_seconds = parse_interval(every)
    if options.prune or options.accept_replaced:
        raise ConfigError(
            "--prune and --accept-replaced confirm one run's result, so they cannot be used with --every."
        )
    options = replace(options, is_scheduled=True)
    is_first_run = True
    while True:
        next_start_time = time.monotonic() + interval_seconds
        options = _run_once(options, is_first_run=is_first_run)
        is_first_run = False
        # Commands rarely collect cycles, and a cycle of this run can hold the whole state of the store.
        gc.collect()
        delay_seconds = max(0.0, next_start_time - time.monotonic())
        start_text = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + delay_seconds))
        logger.info("The next run starts at %s.", start_text)
        sleep(delay_seconds)


def _run_once(options: PipelineOptions, *, is_first_run: bool) -> PipelineOptions:
    """Run the pipeline, log the outcome, and return the options of the next run."""
    prepared_run = None
    store_exists = options.requires_existing_store
    try:
        prepared_run = prepare_run(options)
        logger.info("%s", format_pipeline_result(execute_run(prepared_run)))
    except StoreBusyError as error:
        store_exists = True
        logger.error("%s", error)
    except UserError as error:
        # If the first run cannot be prepared, its options are wrong. Later errors may be transient.
        if is_first_run and prepared_run is None:
            raise
        logger.error("%s", error)
    except Exception:
        if is_first_run:
            raise
        logger.exception("The run failed.")
    if prepared_run is not None:
        store_exists = store_exists or prepared_run.store.state.number > 0
        options = replace(options, forget=(), repair=False)
    # A store that disappears is on an unmounted disk. It must not be created again under the mount point.
    return replace(options, requires_existing_store=store_exists)
