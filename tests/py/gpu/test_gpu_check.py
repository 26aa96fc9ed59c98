"""The runner of the checks on a GPU, in scripts/gpu_check, with shell commands for stages."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobs import DEADLINE_SECONDS, MARK, processes_of_job, wait_until

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    names = "commands", "runner", "stages"
    return SimpleNamespace(**{name: importlib.import_module(f"gpu_check.{name}") for name in names})


@pytest.fixture
def stage(gpu_check):
    """A stage with a wave for each script. To pass, a script must print "done"."""

    def make(name, *scripts, seconds=DEADLINE_SECONDS, **options):
        commands = [
            gpu_check.commands.Command(f"{name}{number}", ["bash", "-c", script], "^done$", **options)
            for number, script in enumerate(scripts)
        ]
        return gpu_check.runner.Stage(name, seconds, lambda: [[command] for command in commands])

    return make


@pytest.fixture
def run(gpu_check, tmp_path, capsys):
    """Gives the exit status, the output, and the verdicts of the table that must end it."""

    def run_stages(*stages):
        status = gpu_check.runner.run_stages(stages, tmp_path / "logs", "A test.")
        output = capsys.readouterr().out
        header, *rows = [line.split() for line in output.splitlines()[-len(stages) - 1 :]]
        assert header[:2] == ["Stage", "Result"]
        assert [row[0] for row in rows] == [each.name for each in stages]
        return SimpleNamespace(status=status, output=output, verdicts=[row[1] for row in rows])

    return run_stages


def test_passing_stages_have_a_log_each_and_their_figures_are_repeated(stage, run, tmp_path):
    result = run(stage("a", "echo chatter >&2; echo 12 ms; echo done", figures="ms$"), stage("b", "echo done"))
    assert (result.status, result.verdicts) == (0, ["passed", "passed"])
    assert "12 ms" in result.output
    assert "chatter" not in result.output
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["a.log", "b.log"]
    assert "chatter" in (tmp_path / "logs/a.log").read_text()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo done; exit 3", "exit status 3"),
        ("echo done; kill -KILL $$", "Killed"),
        ("echo all tests were skipped", "no line of its output matches"),
        (r"printf '\xff'; exit 1", "exit status 1"),
    ],
)
def test_a_failure_stops_no_later_wave_or_stage(script, reason, stage, run):
    result = run(stage("a", script, "echo done"), stage("b", "echo done"))
    assert (result.status, result.verdicts) == (1, ["FAILED", "passed"])
    assert reason in result.output
    assert "1 failed, 1 passed: a0" in result.output


def test_a_stage_that_cannot_start_stops_no_later_one(gpu_check, stage, run, tmp_path):
    absent = gpu_check.commands.Command("absent", [tmp_path / "absent"], "")
    stages = gpu_check.runner.Stage("a", 60, lambda: [[absent]]), gpu_check.runner.Stage("b", 60, lambda: 1 / 0)
    result = run(*stages, stage("c", "echo done"))
    assert (result.status, result.verdicts) == (1, ["FAILED", "FAILED", "passed"])
    assert "ZeroDivisionError" in result.output


def test_a_deadline_ends_every_process_of_the_stage(stage, run, tmp_path):
    # One child has dropped its environment, and the other has left the process group.
    script = f"trap '' INT; env -i {MARK}=${MARK} sleep 600 & setsid sleep 600 & echo done; wait"
    result = run(stage("a", script, seconds=1.5, environment={MARK: str(tmp_path)}), stage("b", "echo done"))
    assert (result.status, result.verdicts) == (1, ["FAILED", "passed"])
    assert "stopped at its deadline" in result.output
    assert wait_until(lambda: not processes_of_job(tmp_path), 10)


def test_a_command_is_interrupted_first_and_leaves_time_for_the_next_wave(stage, run):
    result = run(stage("a", "trap 'echo my failures so far; echo done; exit 0' INT; sleep 600", "echo done", seconds=6))
    assert "my failures so far" in result.output
    assert "1 failed, 1 passed: a0" in result.output


def test_a_stage_has_the_time_that_earlier_ones_left(stage, run):
    assert run(stage("a", "echo done"), stage("b", "sleep 0.2; echo done", seconds=0)).verdicts == ["passed", "passed"]


def test_a_skip_says_why_and_is_no_pass(gpu_check, stage, run):
    def without_a_tool():
        raise gpu_check.runner.Unavailable("the tool is absent")

    skipped = gpu_check.runner.Stage("a", 60, without_a_tool), stage("b", "echo no way; exit 1", unsupported="no way")
    result = run(*skipped)
    assert (result.status, result.verdicts) == (1, ["skipped", "skipped"])
    assert "1 skipped: the tool is absent" in result.output
    assert "1 skipped: no way" in result.output
    assert run(*skipped, stage("c", "echo done")).status == 0


def test_the_figures_and_each_stages_failure_are_within_a_short_tail(stage, run):
    floods = [stage(name, *[f"seq 100000; echo cause of {name}; exit 1"] * 5) for name in "bcd"]
    tail = run(stage("a", "echo 12 ms; echo done", figures="ms$"), *floods).output[-12_000:]
    for text in "12 ms", "cause of b", "cause of c", "cause of d":
        assert text in tail


def test_the_default_stages_fit_in_nine_minutes_and_eight_files(gpu_check, tmp_path):
    stages = gpu_check.stages.Checks(tmp_path, tmp_path, rehearsal=False).default_stages()
    assert sum(each.seconds for each in stages) < 9 * 60
    assert len(stages) + 1 <= 8  # with the device's properties


def test_the_selected_tests_exist(gpu_check):
    stages = gpu_check.stages
    named = [f"test_{name}.py" for name in stages.SELECTED_TESTS]
    named += [f"test_operators.py::{name}" for name in stages.SELECTED_OPERATOR_TESTS]
    for test in [*named, stages.HALF_PRECISION_TESTS, stages.SEVERAL_GPUS_TEST]:
        file, _, function = stages.located(test).partition("::")
        assert f"def {function}" in Path(file).read_text()


SPOILT_WORKER = """
import hetu as ht

def test_fault():
    def fail(*arguments):
        raise ht.HetuError("an illegal address")
    ht.array = fail
    assert False, "the first cause"

def test_next(): pass

def test_later():
    ht.array([1.0], ht.cpu(0))
"""


def test_a_failure_is_printed_at_once_and_a_spoilt_worker_is_replaced(tmp_path):
    (tmp_path / "test_spoilt.py").write_text(SPOILT_WORKER)
    command = [sys.executable, "-m", "pytest", "-n1", "-p", "gpu_check.pytest_plugin", "-rp", tmp_path]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(
        command, cwd=SCRIPTS, env=variables, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )
    assert "the first cause" in result.stderr
    assert "test_later" in result.stdout.partition("PASSED")[2], result.stdout


def command_line(*arguments, **environment):
    command, variables = [sys.executable, "-m", "gpu_check", *arguments], os.environ | environment
    return subprocess.run(command, cwd=SCRIPTS, env=variables, capture_output=True, text=True, timeout=DEADLINE_SECONDS)


def test_without_a_gpu_the_first_stage_fails(tmp_path):
    result = command_line("--logs", tmp_path, "versions", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].split()[:2] == ["versions", "FAILED"]
    assert "unavailable" in result.stdout


@pytest.mark.parametrize(("argument", "remedy"), [("leader", "ladder"), ("--rehearse", "scripts/check-all")])
def test_bad_arguments_name_the_remedy(argument, remedy):
    result = command_line(argument, HETU_CUDA_PLUGIN="")
    assert result.returncode == 2
    assert remedy in result.stderr
