import inspect
import json
import re
import signal
from importlib import import_module

import pytest

import jobs
from jobs import __main__ as main_module
from jobs.cli import options, runner
from jobs.errors import UserError


@pytest.fixture(autouse=True)
def _keep_process_state(monkeypatch):
    monkeypatch.setattr(runner, "_configure_process", lambda: None)


def get_exit_status(command, *arguments):
    with pytest.raises(SystemExit) as raised:
        runner.run_command(command, arguments)
    return raised.value.code


def build_failing_command(error):
    def raise_error():
        raise error

    return runner.build_command(raise_error, lambda result: f"{result['images']} images", [])


@pytest.fixture
def parse_arguments(capsys):
    """Return the keyword arguments that a command with the ingest options receives."""

    def parse(*arguments):
        command = runner.build_command(
            lambda **values: values, str, options.INGEST_OPTIONS, requires_sources=True
        )
        assert get_exit_status(command, "--store", "s", "--json", *arguments) == 0
        return json.loads(capsys.readouterr().out)

    return parse


@pytest.mark.parametrize("name", main_module.COMMAND_NAMES)
def test_command_parameters_match_function(name):
    module = import_module(f"jobs.{name}")
    function = getattr(module, name)
    parameter_names = set(inspect.signature(function).parameters)
    assert {parameter.name for parameter in module.command.params} == parameter_names | {"as_json"}
    assert set(re.findall(r"^(\w+) : ", inspect.getdoc(function), re.MULTILINE)) == parameter_names


def test_options_accept_all_forms(parse_arguments):
    arguments = ["a", "--set", "size=64", "--set=task=malignant", "b", "--workers=2", "--prune", "--", "-c"]
    assert parse_arguments(*arguments) == {
        "store": "s",
        "sources": ["a", "b", "-c"],
        "overrides": ["size=64", "task=malignant"],
        "workers": 2,
        "prune": True,
    }


@pytest.mark.parametrize("arguments", [["a", "--cluster"], ["--cluster", "--strict", "a"]])
def test_cluster_option_without_value_is_true(parse_arguments, arguments):
    assert parse_arguments(*arguments)["cluster"] is True


@pytest.mark.parametrize(
    "source",
    [
        "photos",
        "a.JPG",
        "a.zip",
        "a.zip!/train",
        "p/*",
        "s3://b/p",
        "https://127.0.0.1:80/a",
        "isic:sex:male",
    ],
)
def test_source_after_cluster_option_is_source(parse_arguments, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    assert parse_arguments("--cluster", source) == {"store": "s", "sources": [source], "cluster": True}


@pytest.mark.parametrize(
    "value", ["slurm", "slurn", "my.toml", "scheduler.json", "127.0.0.1:8786", "tls://[::1]:8786"]
)
def test_cluster_option_keeps_cluster_value(parse_arguments, tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm").mkdir()
    assert parse_arguments("--cluster", value, "a") == {"store": "s", "sources": ["a"], "cluster": value}


def test_user_error_prints_result_and_exits_with_1(capsys):
    command = build_failing_command(UserError("Cannot read s3://key:hunter2@b/a", result={"images": 3}))
    assert get_exit_status(command) == 1
    assert capsys.readouterr() == ("3 images\n", "error: Cannot read s3://b/a\n")
    assert get_exit_status(command, "--json") == 1
    assert json.loads(capsys.readouterr().out) == {"images": 3, "error": "Cannot read s3://b/a"}


@pytest.mark.parametrize(
    ("interrupt", "expected"), [(KeyboardInterrupt(), 130), (KeyboardInterrupt(signal.SIGTERM), 143)]
)
def test_interrupt_sets_exit_status(interrupt, expected):
    assert get_exit_status(build_failing_command(interrupt)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["segment", "--out", "o"], "SOURCE"),
        (["status"], "--store"),
        (["ingest", "--store", "s", "--workers", "0"], "--workers"),
        (["status", "--store", "s", "s3://key:hunter2@bucket/a"], "extra argument"),
        (["errors"], "No such command"),
    ],
)
def test_usage_error_exits_with_2(capsys, arguments, message):
    assert get_exit_status(main_module.command, *arguments) == 2
    stderr = capsys.readouterr().err
    assert message in stderr
    assert "hunter2" not in stderr


def test_group_prints_version_and_commands(capsys):
    assert get_exit_status(main_module.command, "--version") == 0
    assert capsys.readouterr().out == f"dermascale {jobs.__version__}\n"
    assert get_exit_status(main_module.command, "-h") == 0
    help_text = capsys.readouterr().out
    assert [name for name in main_module.COMMAND_NAMES if f"\n  {name} " not in help_text] == []


def test_group_passes_on_exit_status(capsys, tmp_path):
    assert get_exit_status(main_module.command, "status", "--store", str(tmp_path / "absent")) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent" in line
