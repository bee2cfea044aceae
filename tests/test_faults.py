"""Faults end in recovery with the same bits, or in a clear error. Finished work is never lost."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import kgenb
from kgenb.cli.main import main
from kgenb.files import get_resource_path
from kgenb.runs.checkpoints import Checkpoints
from kgenb.runs.storage import read_arrays, write_arrays

OPTIONS = dict(model="DistMult", embedding_dim=16, num_neg=5, max_epochs=6, progress=False)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and POSIX permissions")


@pytest.fixture(scope="module")
def expected(nations, tmp_path_factory):
    return kgenb.train(nations, out=tmp_path_factory.mktemp("whole"), **OPTIONS)


def create_checkpoint(data, out):
    with pytest.raises(kgenb.OutOfTime):
        kgenb.train(data, out=out, max_hours=1e-9, **OPTIONS)
    return out / "checkpoint.safetensors"


def run_command(out):
    options = [f"--{name}={value}" for name, value in OPTIONS.items() if name != "progress"]
    return main(["train", "--data_dir=nations", f"--out={out}", "--no-progress", *options])


@pytest.mark.parametrize("file", ["checkpoint", "weights", "result"])
def test_full_disk_keeps_checkpoint_and_resumes(file, expected, tmp_path, monkeypatch, capsys):
    checkpoint_bytes = create_checkpoint("nations", tmp_path).read_bytes()
    open_file = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        if path.name.startswith(file) and "w" in mode:
            open_file(path, "wb").close()
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return open_file(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        patch.setattr(Checkpoints, "due", file == "checkpoint")
        assert run_command(tmp_path) == 2 and "No space left" in capsys.readouterr().err
    is_unchanged = (tmp_path / "checkpoint.safetensors").read_bytes() == checkpoint_bytes
    assert is_unchanged == (file == "checkpoint")  # or else the last epoch was saved
    assert not list(tmp_path.glob("*.partial"))
    assert kgenb.train("nations", out=tmp_path, **OPTIONS).fingerprint == expected.fingerprint


@linux_only
def test_failed_array_write_raises_os_error_and_keeps_previous_file(tmp_path):
    import resource

    write_arrays(path := tmp_path / "a.safetensors", {"a": np.arange(3)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write_arrays(path, {"a": np.zeros(2**18)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG and list(tmp_path.iterdir()) == [path]
    assert read_arrays(path)["a"].tolist() == [0, 1, 2]


def test_array_files_have_the_permissions_of_other_files(expected):
    assert len({path.stat().st_mode for path in expected.path.glob("[!.]*")}) == 1


@linux_only
@pytest.mark.slow
def test_read_only_directory_can_be_analysed(nations, tmp_path):
    study = kgenb.study(nations, out=tmp_path / "s", groups="all", n_runs=2, workers=1, **OPTIONS)
    # Root may write anywhere, unless it gives up that right.
    command_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    script = (
        "import kgenb; s = kgenb.load_study('s'); print(s.table().overlap['all']);"
        f"print(kgenb.train('nations', out='s/runs/reference', **{OPTIONS}).fingerprint);"
        "from kgenb.cli.main import main; exit(main('train --data_dir nations'.split()))"
    )
    paths = [tmp_path, *tmp_path.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    result = subprocess.run(
        [*command_prefix, sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    for path in paths:
        path.chmod(0o755)
    assert result.returncode == 2 and "kgenb: [Errno 13] Permission denied" in result.stderr
    assert result.stdout.split() == [
        str(study.table().overlap["all"]),
        study.runs["all"][0].fingerprint,
    ]


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_truncated_checkpoint_restarts_training(share, expected, tmp_path, caplog):
    checkpoint = create_checkpoint("nations", tmp_path)
    os.truncate(checkpoint, int(share * checkpoint.stat().st_size))
    assert kgenb.train("nations", out=tmp_path, **OPTIONS).fingerprint == expected.fingerprint
    assert "is damaged" in caplog.text


def test_resume_rejects_changed_data(expected, tmp_path):
    data = shutil.copytree(get_resource_path("nations"), tmp_path / "data")
    checkpoint_bytes = create_checkpoint(data, tmp_path / "run").read_bytes()
    with (data / "train.txt").open("a", encoding="utf-8") as file:
        file.write("usa\tembassy\tusa\n")
    with pytest.raises(kgenb.KgenbError, match="holds other work: its data is"):
        kgenb.train(data, out=tmp_path / "run", **OPTIONS)
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == checkpoint_bytes
    resumed = kgenb.train(tmp_path / "run", out=tmp_path / "run", **OPTIONS)  # from its own copy
    assert resumed.fingerprint == expected.fingerprint


def test_newer_format_is_rejected_and_unchanged(expected, tmp_path, capsys):
    run_directory = shutil.copytree(expected.path, tmp_path / "run")
    manifest = json.loads((run_directory / "config.json").read_bytes()) | {"kgenb_format": 99}
    (run_directory / "config.json").write_text(json.dumps(manifest), encoding="utf-8")
    before = {path: path.read_bytes() for path in run_directory.iterdir()}
    assert run_command(run_directory) == 2 and "newer kgenb" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run_directory.iterdir()} == before


@linux_only
def test_random_kills_preserve_fingerprint(nations, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)  # so that many kills land in a write
    start_time = time.monotonic()
    kgenb.train(nations, out=tmp_path / "timed", **OPTIONS)
    seconds, rng, kill_count, finished_count = time.monotonic() - start_time, random.Random(0), 0, 0
    while kill_count < 50:
        out = tmp_path / str(finished_count)
        options = dict(target=kgenb.train, args=[nations], kwargs={"out": out, **OPTIONS})
        process = multiprocessing.get_context("fork").Process(**options)
        process.start()
        process.join(rng.uniform(0, seconds / 4))
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        kill_count += process.exitcode != 0
        if (out / "result.json").exists() or kill_count == 50:
            assert kgenb.train(nations, out=out, **OPTIONS).fingerprint == expected.fingerprint
            assert not [*out.glob("*.partial"), *out.glob(".tmp*")]
            finished_count += 1


def test_memory_check_precedes_directory_creation(tmp_path):
    with pytest.raises(kgenb.KgenbError, match="need at least"):
        kgenb.train("nations", embedding_dim=2**24, num_neg=2**24, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_warns_if_mrr_is_below_popularity_baseline(nations, tmp_path, caplog):
    options = dict(members=1, path_reranking=False, progress=False)
    kgenb.train(nations, out=tmp_path / "good", **options)
    assert "most popular" not in caplog.text
    kgenb.train(nations, max_epochs=1, lr=1e-6, out=tmp_path / "poor", **options)
    assert "no better than answering with the most popular" in caplog.text


SHORT_OPTIONS = dict(model="DistMult", embedding_dim=16, num_neg=5, max_epochs=4, progress=False)


def test_zeroed_bytes_in_a_checkpoint_change_no_weight(tmp_path):
    with pytest.raises(kgenb.OutOfTime):
        kgenb.train("umls", out=tmp_path / "damaged", max_hours=1e-9, **SHORT_OPTIONS)
    with open(file := tmp_path / "damaged/checkpoint.safetensors", "r+b") as checkpoint:
        checkpoint.seek(file.stat().st_size // 2)
        checkpoint.write(bytes(4096))
    runs = [
        kgenb.train("umls", out=tmp_path / name, **SHORT_OPTIONS) for name in ("damaged", "whole")
    ]
    assert runs[0].fingerprint == runs[1].fingerprint


def test_a_failed_final_evaluation_loses_no_epoch(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("kgenb.runs.training.evaluate", lambda *arguments: 1 / 0)
        kgenb.train("nations", out=tmp_path, **SHORT_OPTIONS)
    assert kgenb.train("nations", out=tmp_path, **SHORT_OPTIONS).resumed_from == 4


def test_repeating_a_study_repairs_its_runs(tmp_path):
    options = dict(groups="all", n_runs=2, workers=1, out=tmp_path, **SHORT_OPTIONS)
    first, second = kgenb.study("nations", **options).runs["all"]
    expected = first.ranking.above, second.weights()["entities"]
    (first.path / "ranking.safetensors").unlink(), (second.path / "weights.safetensors").unlink()
    first, second = kgenb.study("nations", **options).runs["all"]
    assert (first.ranking.above == expected[0]).all()
    assert (second.weights()["entities"] == expected[1]).all()


def test_a_closed_pipe_prints_no_traceback(kgenb_command):
    command = [*kgenb_command, "inspect", "--data_dir", "nations"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("scheduler", [kgenb.Slurm, kgenb.Oar])
def test_schedulers_reject_line_break_in_out(scheduler, tmp_path):
    with pytest.raises(kgenb.KgenbError, match="control character"):
        kgenb.study(
            "nations", out=tmp_path / "a\nb", executor=scheduler(dry_run=True), **SHORT_OPTIONS
        )
