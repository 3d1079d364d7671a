import pytest

from jobs.errors import UserError
from jobs.pipeline import schedule
from jobs.status import status
from tests.support import redraw_lesion


@pytest.fixture
def run_schedule(run_extract, lesions, monkeypatch):
    """A function that runs `--every`, advances `steps` between runs, and stops when they are exhausted."""

    def run(steps):
        def advance_steps(seconds):
            if next(steps, "exhausted") == "exhausted":
                raise KeyboardInterrupt

        monkeypatch.setattr(schedule, "sleep", advance_steps)
        with pytest.raises(KeyboardInterrupt):
            run_extract(lesions, every="1h")

    return run


@pytest.mark.parametrize(("text", "seconds"), [("6h", 21600), ("30m", 1800), ("1.5d", 129600), ("2 S", 2)])
def test_parse_interval_returns_seconds(text, seconds):
    assert schedule.parse_interval(text) == seconds


@pytest.mark.parametrize("text", ["6", "0h", "-1h", "soon"])
def test_parse_interval_rejects_invalid_text(text):
    with pytest.raises(UserError, match="--every"):
        schedule.parse_interval(text)


def test_schedule_survives_unavailable_source_and_invalid_table(run_schedule, lesions, store, tmp_path):
    labels = lesions / "labels.csv"
    table = labels.read_text()

    def change_source():
        unmounted = lesions.rename(tmp_path / "unmounted")
        yield
        unmounted.rename(lesions)
        labels.write_text(table.replace(",1", ",perhaps"))
        yield
        labels.write_text(table)
        redraw_lesion(lesions, 12, seed=100)
        yield

    run_schedule(change_source())
    result = status(store=store)
    assert (result["images"], result["labelled"], result["stale"]) == (13, 12, 0)


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_schedule_does_not_recreate_unmounted_store(
    run_schedule, lesions, store, tmp_path, leaves_mount_point
):
    def unmount_store():
        unmounted = store.rename(tmp_path / "unmounted")
        if leaves_mount_point:
            store.mkdir()
        yield
        yield
        assert list(store.rglob("*")) == []
        unmounted.rename(store)
        redraw_lesion(lesions, 12, seed=100)
        yield

    run_schedule(unmount_store())
    assert [run["ingested"] for run in status(store=store)["runs"]] == [12, 1]


def test_schedule_raises_if_first_run_cannot_start(run_extract, tmp_path):
    with pytest.raises(UserError, match="typo"):
        run_extract(tmp_path / "typo", every="1h")
