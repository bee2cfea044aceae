"""The batch notebooks, through papermill's own command line."""

import subprocess
import sys

import pandas as pd
import pytest

import kgenb
from kgenb.config.settings import MODEL_NAMES
from kgenb.execution.notebooks import notebook


def run_papermill(name, directory, *arguments):
    command = [sys.executable, "-m", "papermill", notebook(name), "out.ipynb", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_the_train_notebook_matches_a_direct_call(tmp_path):
    listed = "-p data_dir nations -p model DistMult -p max_epochs 5 -p out runs/a"
    unlisted = "-p dropout_entity 0.1 -p filter_negatives false"
    result = run_papermill("train", tmp_path, *listed.split(), *unlisted.split())
    assert result.returncode == 0, result.stderr
    settings = dict(model="DistMult", max_epochs=5, dropout_entity=0.1, filter_negatives=False)
    expected = kgenb.train("nations", out=tmp_path / "b", **settings)
    assert kgenb.load_run(tmp_path / "runs/a").fingerprint == expected.fingerprint


@pytest.mark.slow
def test_a_misspelt_parameter_is_an_error(tmp_path):
    result = run_papermill("train", tmp_path, "-p", "max_epoch", "5")
    assert result.returncode == 1 and "Did you mean 'max_epochs'" in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_sweep_study_and_figures(tmp_path):
    quick = "-p model ComplEx -p max_epochs 2 -p workers 1 -y".split()
    for name, parameters in [
        ("sweep", "grid: {lr: [0.1, 1e-3]}"),
        ("study", "{groups: all, n_runs: 2}"),
    ]:
        result = run_papermill(name, tmp_path, "-p", "out", name, *quick, parameters)
        assert result.returncode == 0, result.stderr
        assert b"image/png" in (tmp_path / "out.ipynb").read_bytes()
    assert sorted(kgenb.load_sweep(tmp_path / "sweep").table().lr) == [0.001, 0.1]

    kgenb.save_results({"best": [tmp_path / "study"]}, tmp_path / "figures/results")
    assert run_papermill("figures", tmp_path).returncode == 0
    assert (tmp_path / "figures/2-overlap.png").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_a_seed_grid_through_papermill_repeats_on_a_gpu(model, tmp_path):
    options = dict(model=model, use_gpu=True, max_epochs=2, groups="all", n_runs=2)
    direct = kgenb.study("nations", out=tmp_path / "a", **options)
    notebook_study = kgenb.study("nations", out=tmp_path / "b", notebooks=True, **options)
    assert [r.fingerprint for r in notebook_study.runs["all"]] == [
        r.fingerprint for r in direct.runs["all"]
    ]


@pytest.mark.slow
def test_the_hynt_notebook_writes_three_tables(tmp_path):
    result = run_papermill("hynt", tmp_path, *"-p max_epochs 1 -p embedding_dim 8".split())
    assert result.returncode == 0, result.stderr
    table, run = (
        pd.read_csv(tmp_path / "runs/hynt/number.csv"),
        kgenb.load_run(tmp_path / "runs/hynt/atlas"),
    )
    assert table.rmse.tolist() == pytest.approx([run.metrics["rmse"], run.metrics["all_rmse"]])
    assert len(list(tmp_path.glob("runs/hynt/*.csv"))) == 3


@pytest.mark.slow
def test_the_kdgene_notebook_draws_its_experiments(tmp_path):
    result = run_papermill(
        "kdgene", tmp_path, *"-p max_epochs 1 -p workers 1 -y".split(), "folds: [1, 2]"
    )
    assert result.returncode == 0, result.stderr
    directory = tmp_path / "runs/kdgene"
    assert (
        len(list(directory.glob("*.png"))) == 6
        and len(pd.read_csv(directory / "dimensions.csv")) == 18
    )
    assert pd.read_csv(directory / "networks.csv").parameters.nunique() == 4
