"""Real processes, killed or run side by side, and failures in the middle of each write."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from waiting import start_interruptible, wait_until

import kgenb

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")

# Long enough to be caught between its first checkpoint and its end.
LONG_SETTINGS = dict(model="DistMult", embedding_dim=64, num_neg=10, batch_size=8, max_epochs=60)
LONG_SETTINGS |= dict(early_stop_patience=100)


def build_arguments(out):
    settings = [f"--{name}={value}" for name, value in LONG_SETTINGS.items()]
    return ["--data_dir=nations", f"--out={out}", "--json", *settings]


def start_process(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_result(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return json.loads(out)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return kgenb.train(
        "nations", out=tmp_path_factory.mktemp("whole"), progress=False, **LONG_SETTINGS
    )


@pytest.mark.slow
def test_a_killed_run_resumes_in_its_own_environment(kgenb_command, expected, tmp_path):
    command = [*kgenb_command, "train", *build_arguments(tmp_path)]
    checkpoint, saved = tmp_path / "checkpoint.safetensors", 0
    for number in (signal.SIGKILL, signal.SIGTERM):
        process = start_process(*command)
        wait_until(lambda: checkpoint.exists() and checkpoint.stat().st_mtime_ns > saved)  # noqa: B023
        process.send_signal(number)
        process.communicate()
        assert process.returncode == -number
        saved = checkpoint.stat().st_mtime_ns
    result = wait_for_result(start_process(*command, "--no-use_kernels"))
    assert result["fingerprint"] == expected.fingerprint
    assert 0 < result["resumed_from"] < result["epochs"]


@pytest.mark.slow
def test_two_processes_share_one_training(kgenb_command, tmp_path):
    command = [*kgenb_command, "train", *build_arguments(tmp_path / "shared"), "--max_epochs=8"]
    processes = [start_process(*command) for _ in range(2)]
    settings = LONG_SETTINGS | dict(max_epochs=8, progress=False)
    expected = kgenb.train("nations", out=tmp_path / "alone", **settings)
    results = [wait_for_result(process) for process in processes]
    assert {result["fingerprint"] for result in results} == {expected.fingerprint}
    assert sorted(result["resumed_from"] for result in results) == [0, expected.epochs]


@pytest.mark.slow
def test_a_killed_study_leaves_no_worker_and_resumes(kgenb_command, expected, tmp_path):
    command = [
        *kgenb_command,
        "study",
        *build_arguments(tmp_path),
        "--groups=all",
        "--n_runs=2",
        "--workers=2",
    ]
    process = start_process(*command)
    wait_until(lambda: len(list(tmp_path.glob("runs/*/checkpoint.safetensors"))) == 2)
    process.kill()
    process.communicate(timeout=60)  # returns once no worker holds the pipes
    assert not list(tmp_path.glob("runs/*/result.json"))
    wait_for_result(start_process(*command))
    assert kgenb.load_study(tmp_path).runs["all"][0].fingerprint == expected.fingerprint


@pytest.mark.parametrize("cause", ["Ctrl-C", pytest.param("cancel", marks=pytest.mark.slow)])
def test_a_stopped_study_saves_each_run_and_leaves_no_worker(kgenb_command, tmp_path, cause):
    endless = ["--max_epochs=100000", "--early_stop_patience=100000", "--workers=2"]
    command = [
        *kgenb_command,
        "study",
        *build_arguments(tmp_path),
        "--groups=all",
        "--n_runs=3",
        *endless,
    ]
    process = start_interruptible(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    wait_until(lambda: len(list(tmp_path.glob("runs/*/checkpoint.safetensors"))) == 2)
    assert kgenb.status(tmp_path).state.tolist() == ["running", "running", "queued"]
    (marker := tmp_path / "mark").touch()
    if cause == "cancel":
        assert kgenb.cancel(tmp_path) == 1
    else:
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    _, err = process.communicate(timeout=60)  # returns once no worker holds the pipe
    assert process.returncode == (3 if cause == "cancel" else 130) and "Traceback" not in err
    saved = [path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/checkpoint.safetensors")]
    assert len(saved) == 2 and min(saved) >= marker.stat().st_mtime_ns
    assert kgenb.status(tmp_path).state.tolist() == ["stopped"] * 3


class Killed(BaseException):
    pass


def test_a_run_recovers_from_a_crash_in_any_write(nations, tmp_path, monkeypatch):
    quick = dict(model="ComplEx", max_epochs=1, batch_size=800, progress=False)
    monkeypatch.setattr("kgenb.runs.checkpoints.Checkpoints.due", True)
    fsync, writes = os.fsync, []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", writes.append)
        uninterrupted = kgenb.train(nations, out=tmp_path / "whole", **quick)
    assert len(writes) == 12  # three to begin, four checkpoints, five to finish

    for failing_write in range(len(writes)):
        countdown = iter(range(failing_write, -1, -1))

        def kill_during_fsync(descriptor, countdown=countdown):
            if next(countdown) == 0:
                os.ftruncate(descriptor, 10)
                raise Killed
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, "fsync", kill_during_fsync)
            patch.setattr(
                Path, "unlink", lambda *args, **keywords: None
            )  # a killed process cleans nothing
            kgenb.train(nations, out=tmp_path / str(failing_write), **quick)
        run = kgenb.train(nations, out=tmp_path / str(failing_write), **quick)
        assert run.fingerprint == uninterrupted.fingerprint and run.graph.digest == nations.digest
        assert sorted(os.listdir(run.path)) == sorted(os.listdir(uninterrupted.path))
