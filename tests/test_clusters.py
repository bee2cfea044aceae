"""Submitting, following and cancelling jobs, against fake scheduler commands."""

import json
import shlex
import subprocess
import sys
from functools import partial

import fake_scheduler
import pytest

import kgenb
from kgenb.execution.job_arrays import JobArray
from kgenb.files import lock_directory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
QUICK = dict(max_epochs=2, embedding_dim=8, path_reranking=False, progress=False)
each_cluster = pytest.mark.parametrize("cluster", ["Slurm", "Oar"])


class Queue:
    def __init__(self, path):
        self.path = path
        path.write_text("[]", encoding="utf-8")

    @property
    def jobs(self):
        return json.loads(self.path.read_bytes())

    def replace_command(self, name, script):
        self.path.with_name(name).write_text(f"#!/bin/sh\n{script}", encoding="utf-8")

    def run_all(self):
        """Run each job as a node would: elsewhere, and with no network or data files."""
        for job in self.jobs:
            variables = dict(OAR_ARRAY_INDEX=job["index"], SLURM_JOB_ID=7)
            if job["index"] != "N/A":
                variables |= dict(SLURM_ARRAY_JOB_ID=7, SLURM_ARRAY_TASK_ID=job["index"])
            arguments = [f"{name}={value}" for name, value in variables.items()]
            subprocess.run(["env", *arguments, "bash", "-c", job["command"]], cwd="/")
        self.path.write_text("[]", encoding="utf-8")


@pytest.fixture
def queue(tmp_path, monkeypatch):
    (directory := tmp_path / "bin").mkdir()
    for name in fake_scheduler.COMMANDS:
        arguments = [sys.executable, fake_scheduler.__file__, str(directory / "queue.json"), name]
        (directory / name).write_text(
            f'#!/bin/sh\nexec {shlex.join(arguments)} "$@"\n', encoding="utf-8"
        )
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=":")
    return Queue(directory / "queue.json")


@pytest.fixture
def study(tmp_path, nations):
    return partial(
        kgenb.study,
        nations,
        out=tmp_path / 'Ann\'s "runs" $HOME',
        groups="all",
        model="ComplEx",
        **QUICK,
    )


@pytest.mark.parametrize("cluster", ["Slurm", pytest.param("Oar", marks=pytest.mark.slow)])
def test_jobs_are_submitted_once_and_match_local_results(cluster, queue, study, tmp_path):
    executor = getattr(kgenb, cluster)(wait=False, runs_per_job=2)
    path = study(n_runs=2, executor=executor).path
    assert "Earlier jobs have 2 runs" in study(n_runs=2, executor=executor).message
    study(n_runs=4, executor=executor)
    assert len(queue.jobs) == 2 and set(kgenb.status(path).state) == {"queued"}

    queue.run_all()
    local = study(n_runs=4, out=tmp_path / "local", workers=1)
    assert study(n_runs=4, executor=executor).table().equals(local.table()) and not queue.jobs


@each_cluster
def test_cancelled_runs_are_submitted_again(cluster, queue, study):
    executor = getattr(kgenb, cluster)(wait=False)
    path = study(n_runs=3, executor=executor).path
    assert kgenb.cancel(path) == 3 and not queue.jobs
    assert set(kgenb.status(path).state) == {"stopped"}
    assert "Submitted 3 runs as 3 jobs" in study(n_runs=3, executor=executor).message


@each_cluster
def test_dry_run_keeps_the_manifest_and_submits_nothing(cluster, queue, study):
    finished = study(n_runs=2, workers=1)
    submission = study(
        n_runs=3, executor=getattr(kgenb, cluster)(dry_run=True, setup=["module load x"])
    )
    assert "module load x" in submission.script and "Would submit 1 run as" in submission.message
    assert not queue.jobs and len(kgenb.load_study(finished.path).runs["all"]) == 2


def test_rejected_submission_leaves_runs_stopped(queue, study, tmp_path):
    queue.replace_command("oarsub", "echo no such queue; exit 8")
    with pytest.raises(kgenb.KgenbError, match="oarsub failed with status 8: no such queue"):
        study(n_runs=2, out=tmp_path / "s", executor="oar")
    assert set(kgenb.status(tmp_path / "s").state) == {"stopped"}


def test_arrays_respect_max_array_size_and_max_jobs(queue, study):
    assert "as 4 jobs" in study(n_runs=11, executor=kgenb.Slurm(dry_run=True)).message
    assert "as 2 jobs" in study(n_runs=11, executor=kgenb.Oar(dry_run=True, max_jobs=2)).message


def test_failures_in_a_job_name_their_cause(queue, study, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = study(n_runs=2, executor=kgenb.Oar(wait=False, gpus=1, runs_per_job=2)).path
    other = study(
        n_runs=2, out=tmp_path / "b", executor=kgenb.Oar(wait=False, setup="modul load")
    ).path
    queue.run_all()
    assert kgenb.status(path).cause.str.contains("finds no CUDA device").all()
    assert kgenb.status(other).cause.str.contains("modul: command not found").all()


@pytest.mark.slow
def test_protocol_submits_one_stage_per_call(queue, tmp_path):
    executor = kgenb.Oar(wait=False, runs_per_job=9)
    options = dict(grid={"lr": [0.1]}, groups="all", n_runs=2, executor=executor, **QUICK)
    protocol = partial(kgenb.protocol, "nations", "DistMult", out=tmp_path / "p", **options)
    for n_jobs in (1, 3):
        assert isinstance(protocol(), kgenb.Submission) and len(queue.jobs) == n_jobs
        queue.run_all()
    assert (protocol() / "results/accuracy.tex").exists()


@each_cluster
@pytest.mark.slow
def test_folds_run_as_jobs(cluster, queue, tmp_path):
    folds = partial(kgenb.cross_validate, "clinic", n_folds=2, **QUICK)
    executor = getattr(kgenb, cluster)(wait=False, runs_per_job=2)
    assert set(kgenb.status(folds(out=tmp_path / "a", executor=executor).path).state) == {"queued"}
    queue.run_all()
    remote, local = (
        folds(out=tmp_path / "a", executor=executor),
        folds(out=tmp_path / "b", workers=1),
    )
    assert remote.table().mrr.equals(local.table().mrr) and local.table().mrr.nunique() == 2


def test_slurm_keeps_user_defaults_unless_an_argument_overrides_them(queue, study, monkeypatch):
    defaults = dict(SBATCH_ACCOUNT="lab", SBATCH_PARTITION="cpu", SBATCH_JOB_NAME="default")
    for name, value in (defaults | dict(SLURM_CONF="/site.conf", SLURM_JOB_ID="3")).items():
        monkeypatch.setenv(name, value)
    study(n_runs=2, executor=kgenb.Slurm(wait=False, partition="gpu"))
    job = queue.jobs[0]
    assert (job["account"], job["partition"], job["variables"]) == ("lab", "gpu", ["SLURM_CONF"])
    assert job["name"].startswith("kgenb-")


def test_slurm_starts_one_task_per_job(queue, study):
    lines = study(n_runs=2, threads=2, executor=kgenb.Slurm(dry_run=True)).script.splitlines()
    assert "#SBATCH --ntasks=1" in lines and lines[-1].startswith("srun ")
    assert "--ntasks=1" in shlex.split(lines[-1])


@pytest.mark.parametrize(
    "executor, variables",
    [
        ({"name": "slurm"}, dict(SQUEUE_PARTITION="other", SCANCEL_PARTITION="other")),
        ({"name": "slurm", "options": "--clusters=remote"}, {}),
        ({"name": "slurm"}, dict(SBATCH_CLUSTERS="remote")),
        ({"name": "oar"}, dict(FAKE_OAR_VERSION="3")),
    ],
    ids=["filters", "clusters option", "clusters variable", "OAR 3"],
)
def test_jobs_missing_from_the_default_listing_are_active(
    executor, variables, queue, study, monkeypatch
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        path = study(n_runs=2, executor=executor | {"wait": False}).path
    assert len(queue.jobs) == 2 and set(kgenb.status(path).state) == {"queued"}
    assert kgenb.cancel(path) == 2 and not queue.jobs


@pytest.mark.parametrize("executor, command", [("slurm", "sbatch"), ("oar", "oarsub")])
def test_submission_times_out(executor, command, queue, study, monkeypatch):
    queue.replace_command("scontrol", "true")
    queue.replace_command(command, "exec sleep 60")
    monkeypatch.setattr("kgenb.execution.cluster.COMMAND_TIMEOUT_SECONDS", 1)
    with pytest.raises(kgenb.KgenbError, match=f"{command} timed out after 1 s"):
        study(n_runs=2, executor=executor)


def test_waiting_ends_during_an_outage_and_leaves_the_jobs(queue, study, monkeypatch):
    queue.replace_command("squeue", "echo controller down; exit 1")
    monkeypatch.setattr("kgenb.execution.cluster.MAX_OUTAGE_SECONDS", 2)
    with pytest.raises(kgenb.KgenbError, match="not responded for 2 s: .*controller down"):
        study(n_runs=2, executor="slurm")
    assert len(queue.jobs) == 2


@pytest.mark.slow
def test_search_members_and_merge_are_three_arrays(queue, nations, tmp_path, monkeypatch):
    job_counts = []

    def run_jobs(executor, work):
        job_counts.append(len(queue.jobs))
        queue.run_all()

    monkeypatch.setattr(kgenb.Slurm, "join", run_jobs)
    options = QUICK | dict(members=2)
    run = kgenb.submit(nations, kgenb.Slurm(runs_per_job=1), out=tmp_path / "cluster", **options)
    assert run.fingerprint == kgenb.train(nations, out=tmp_path / "local", **options).fingerprint
    assert job_counts[0] == 4 and job_counts[-2:] == [2, 1]


@each_cluster
def test_a_job_that_trains_members_is_cancelled_as_one(cluster, queue, nations, tmp_path):
    out = tmp_path / "run"
    kgenb.submit(nations, getattr(kgenb, cluster)(wait=False), out=out, **QUICK)
    members = JobArray.create(out, "local", [[out / "subruns/member-00"]])
    with lock_directory(members.path):
        assert kgenb.cancel(out) == 1
    assert members.stop_file.exists() and not queue.jobs
