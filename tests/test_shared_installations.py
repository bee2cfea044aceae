"""Read-only packages and studies, and file systems without locks."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kgenb
from kgenb import files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses POSIX permissions and flock")


def run_unprivileged(*arguments, **options):
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    return subprocess.check_output([*prefix, sys.executable, *arguments], text=True, **options)


@pytest.fixture
def make_read_only(tmp_path):
    yield lambda: subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


KERNEL_PROGRAM = """
from kgenb.paths.example import call_helper
print(call_helper(8.0), sum(call_helper.stats.cache_hits.values()))
"""


def test_kernel_cache_follows_helpers_and_tolerates_read_only_directories(tmp_path, make_read_only):
    package = shutil.copytree(
        Path(kgenb.__file__).parent,
        tmp_path / "kgenb",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    source = "from kgenb.jit import njit\nfrom kgenb.paths.walks import get_exponent\n"
    (package / "paths/example.py").write_text(
        f"{source}call_helper = njit()(lambda x: get_exponent(x))", "utf-8"
    )
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"]}

    def run_kernel():
        return run_unprivileged("-c", KERNEL_PROGRAM, cwd=tmp_path, env=environment).split()

    assert [run_kernel(), run_kernel()] == [["3", "0"], ["3", "1"]]
    helper = package / "paths/walks.py"
    helper.write_text(helper.read_text("utf-8").replace("- 1023", "- 1020 "), "utf-8")
    assert run_kernel() == ["6", "0"]
    make_read_only()
    assert run_kernel() == ["6", "0"]


def test_read_only_study_is_repeated_and_measured(tmp_path, make_read_only):
    options = dict(model="DistMult", max_epochs=1, groups="all", n_runs=2, workers=1)
    study = kgenb.study("nations", out=tmp_path, progress=False, **options)
    make_read_only()
    arguments = [f"--{name}={value}" for name, value in options.items()]
    output = run_unprivileged(
        "-m", "kgenb", "study", "--data_dir=nations", f"--out={tmp_path}", "--json", *arguments
    )
    assert not (tmp_path / "cache").exists()
    assert json.loads(output)["table"]["all"]["overlap"] == study.table().overlap["all"]


def test_lease_of_a_killed_process_expires_without_flock(tmp_path, monkeypatch):
    program = f"""
import errno, fcntl, os, pathlib, socket
from kgenb import files
def fail(*arguments): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, files.LEASE_SECONDS, socket.gethostname = fail, 1, lambda: "another-node"
with files.lock_directory(pathlib.Path({str(tmp_path)!r})): os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (tmp_path / files.LEASE).exists()

    def fail(*arguments):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr("fcntl.flock", fail)
    monkeypatch.setattr(files, "LEASE_SECONDS", 1)
    with files.lock_directory(tmp_path):
        assert files.is_being_written(tmp_path)
    assert not files.is_being_written(tmp_path)
