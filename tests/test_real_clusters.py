"""One Kinship study through every executor, with a job pre-empted on each real scheduler.

These submit jobs and pre-empt them, so they run only with KGENB_TEST_SCHEDULERS=1, on a test
cluster of two cores. Slurm needs a partition `urgent` that pre-empts the default one.
"""

import json
import os
import shutil
import subprocess

import pytest
from waiting import wait_until

import kgenb

pytestmark = pytest.mark.slow
STUDY = dict(model="DistMult", num_neg=10, max_epochs=100, early_stop_patience=100)
STUDY |= dict(groups="all", n_runs=2, progress=False)


def require_scheduler(*command):
    if not os.environ.get("KGENB_TEST_SCHEDULERS"):
        pytest.skip("set KGENB_TEST_SCHEDULERS=1 to submit to this machine's schedulers")
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"{command[0]} finds no running scheduler")


def read_fingerprints(out, **options):
    study = kgenb.study("kinship", out=out, **STUDY, **options)
    return [run.fingerprint for run in study.runs["all"]]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return read_fingerprints(tmp_path_factory.mktemp("serial"), workers=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / 'Ann\'s "seed" study'


def submit_and_wait_for_training(out, **options):
    kgenb.study("kinship", out=out, **STUDY, **options)
    wait_until(lambda: list(out.glob("runs/*/checkpoint.safetensors")), timeout_seconds=600)


def read_logs(out):
    return "".join(log.read_text(encoding="utf-8") for log in out.glob("jobs/*/*log*"))


@pytest.mark.parametrize("options", [dict(workers=2), dict(workers=2, notebooks=True)], ids=str)
def test_local(options, serial, out):
    assert read_fingerprints(out, **options) == serial
    assert len(list(out.glob("runs/*/executed.ipynb"))) == 2 * ("notebooks" in options)


@pytest.mark.parametrize("notebooks", [False, True])
def test_slurm_with_a_preemption(notebooks, serial, out):
    require_scheduler("sinfo")
    submit_and_wait_for_training(out, executor=kgenb.Slurm(wait=False), notebooks=notebooks)
    urgent = ["sbatch", "-p", "urgent", "-c", "2", "-o", os.devnull, "--wrap", "true"]
    subprocess.run(urgent, check=True)
    assert read_fingerprints(out, executor="slurm", notebooks=notebooks) == serial
    assert "this job is preempted" in read_logs(out) and read_logs(out).count("Training ") > 2
    assert len(list(out.glob("jobs/*"))) == 1


@pytest.mark.parametrize("notebooks", [False, True])
def test_oar_with_an_eviction_and_a_warning(notebooks, serial, out):
    require_scheduler("oarstat")
    if os.geteuid() == 0:
        pytest.skip("OAR refuses jobs from root")
    executor = kgenb.Oar(wait=False, besteffort=not notebooks)
    submit_and_wait_for_training(out, executor=executor, notebooks=notebooks)
    if executor.besteffort:
        urgent = "oarsub -l core=2,walltime=0:02:00 -O /dev/null -E /dev/null -d / true"
        subprocess.run(urgent.split(), check=True)
    else:
        jobs = json.loads(subprocess.check_output(["oarstat", "-J"]))
        job_ids = [n for n, job in jobs.items() if (out / "jobs" / job["name"]).exists()]
        subprocess.run(["oardel", "-c", *job_ids], check=True)
    assert read_fingerprints(out, executor="oar", notebooks=notebooks) == serial
    assert read_logs(out).count("Training ") > 2 and len(list(out.glob("jobs/*"))) == 1


def test_slurm_requeues_at_the_time_limit(out):
    require_scheduler("sinfo")
    endless = dict(max_epochs=10**6, early_stop_patience=10**6, progress=False)
    kgenb.submit("nations", kgenb.Slurm(walltime="2m", wait=False), out=out, **endless)
    wait_until(lambda: read_logs(out).count("Training ") == 2, timeout_seconds=400)
    assert "this job is timed-out" in read_logs(out) and list(out.glob("subruns/*/checkpoint.*"))
    assert kgenb.cancel(out) == 1
    wait_until(lambda: kgenb.status(out).state.item() == "stopped")
