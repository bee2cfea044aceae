"""A user's own model: from a module or a notebook cell, with its own hyperparameters."""

import json
import subprocess
import sys

import pytest
import torch

import kgenb
from kgenb.cli.main import main
from kgenb.config.resolution import resolve
from kgenb.execution.executor import PendingRuns
from kgenb.execution.job_arrays import JobArray

SOURCE = """
import torch

import kgenb


class UserModel(kgenb.TripleModel):
    def query(self, head, relation, dropout):
        return {}
"""
FAST_SETTINGS = dict(max_epochs=1, progress=False)


@pytest.fixture
def define_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def define_model(expression):
        (tmp_path / "user_module.py").write_text(SOURCE.format(expression), encoding="utf-8")
        sys.modules.pop("user_module", None)
        return __import__("user_module").UserModel

    yield define_model
    sys.modules.pop("user_module", None)


@pytest.mark.slow
def test_command_line_trains_and_predicts_with_user_model(define_model, kgenb_command, tmp_path):
    define_model("head * relation")
    builtin_run = kgenb.train(
        "nations", model="DistMult", out=tmp_path / "built-in", **FAST_SETTINGS
    )

    def run_command(line):
        command = [*kgenb_command, *line.split(), "--model", "user_module:UserModel", "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    assert (
        run_command("train --data_dir nations --max_epochs 1 --out a")["fingerprint"]
        == builtin_run.fingerprint
    )
    expected = builtin_run.predict(head="usa", relation="accusation").to_dict("records")
    assert run_command("predict a --head usa --relation accusation") == expected


def test_loading_study_does_not_import_user_module(define_model, tmp_path):
    kgenb.study(
        "nations",
        model=define_model("head + relation"),
        out=tmp_path / "s",
        groups="all",
        n_runs=2,
        workers=1,
        **FAST_SETTINGS,
    )
    del sys.modules["user_module"]
    study = kgenb.load_study(tmp_path / "s")
    run = study.runs["all"][0]
    study.table(), run.embeddings(), run.metrics_by("side")
    with pytest.raises(kgenb.KgenbError, match="trained with user_module:UserModel"):
        run.predict(head="usa", relation="embassy")
    assert "user_module" not in sys.modules


def test_edited_model_is_rejected_for_existing_run(define_model, tmp_path):
    kgenb.train(
        "nations", model=define_model("head + relation"), out=tmp_path / "a", **FAST_SETTINGS
    )
    edited_model = define_model("head - 2 * relation")
    with pytest.raises(kgenb.KgenbError, match="its model_code is"):
        kgenb.train("nations", model=edited_model, out=tmp_path / "a", **FAST_SETTINGS)
    with pytest.raises(kgenb.KgenbError, match="has changed since it was trained"):
        kgenb.load_run(tmp_path / "a", edited_model).predict(head="usa", relation="embassy")


def test_class_attribute_is_part_of_model_identity(define_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = define_model("head * relation * self.scale")
    model.scale = 1
    first_run = kgenb.train("nations", model=model, **FAST_SETTINGS)
    first_run.predict(head="usa", relation="embassy")
    model.scale = 2
    assert kgenb.train("nations", model=model, **FAST_SETTINGS).fingerprint != first_run.fingerprint
    with pytest.raises(kgenb.KgenbError, match="has changed since it was trained"):
        first_run.predict(head="usa", relation="embassy")
    model.scale = 1
    assert kgenb.train("nations", model=model, **FAST_SETTINGS).path == first_run.path


def test_torch_dropout_is_rejected(define_model, tmp_path):
    model = define_model("torch.nn.functional.dropout(head, 0.1, self.training) * relation")
    with pytest.raises(kgenb.KgenbError, match="global generator"):
        kgenb.train("nations", model=model, out=tmp_path / "a", **FAST_SETTINGS)
    assert not (tmp_path / "a").exists()


def define_local_model(power):
    class TransH(kgenb.TripleModel):
        def __init__(self, graph, settings, offset: float = 0.0):
            super().__init__(graph, settings)
            self.gain = torch.nn.Parameter(torch.full((settings.embedding_dim,), 1 + offset))

        def relation_dim(self):
            return 2 * self.settings.embedding_dim

        def score(self, head, relation, tail):
            translation, normal = relation.chunk(2, -1)
            gap = head - tail
            gap = gap - (gap * normal).sum(-1, keepdim=True) * normal + translation
            return -(self.gain * gap).abs().pow(power).sum(-1)

    return TransH


LOCAL_SETTINGS = dict(embedding_dim=8, num_neg=4, model_kwargs={"offset": 0.5}, **FAST_SETTINGS)


@pytest.mark.slow
def test_local_class_has_one_fingerprint_in_every_executor(nations, tmp_path):
    options = dict(model=define_local_model(2), loss=lambda s: -s[:, 0].mean(), **LOCAL_SETTINGS)
    run = kgenb.train(nations, out=tmp_path / "run", **options)
    study = kgenb.study(nations, groups="all", n_runs=2, workers=2, out=tmp_path / "s", **options)
    in_notebook = kgenb.submit(nations, "local", notebooks=True, out=tmp_path / "n", **options)

    array = JobArray.create(tmp_path, "oar", [[tmp_path / "job"]])
    array.store(PendingRuns(tmp_path, nations, {tmp_path / "job": resolve(**options)}))
    program = f"""
from pathlib import Path
import kgenb, pytest
from kgenb.execution.job_arrays import JobArray
with pytest.raises(kgenb.KgenbError, match="give that class"):
    kgenb.load_run({str(run.path)!r}).predict(head="usa", relation="embassy")
assert JobArray(Path({str(array.path)!r})).run_job(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)

    others = study.runs["all"][0], in_notebook, kgenb.load_run(tmp_path / "job")
    assert {other.fingerprint for other in others} == {run.fingerprint}
    assert not list(tmp_path.glob("[rsn]*/**/*.pickle"))


def test_redefined_class_gives_a_new_run_and_keeps_the_old_one(nations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second, repeated = (
        kgenb.train(nations, model=define_local_model(n), **LOCAL_SETTINGS) for n in (1, 2, 1)
    )
    assert first.path == repeated.path != second.path and first.fingerprint != second.fingerprint
    assert first.refit(progress=False).config.model_code == first.config.model_code


@pytest.mark.parametrize(
    "method",
    [
        dict(num_neg=4, relation_prediction=0.1, relation_sample=3),
        dict(objective="all_entities"),
        dict(objective="shared", reg_type="n3"),
    ],
)
def test_general_score_trains_like_the_equivalent_query(nations, method, tmp_path):
    class General(kgenb.TripleModel):
        def score(self, head, relation, tail):
            return (head * relation * tail).sum(-1)

    options = dict(embedding_dim=8, optimizer="sgd", lr=5, **method, **FAST_SETTINGS)
    general = kgenb.train(nations, model=General, out=tmp_path / "a", **options)
    expected = kgenb.train(nations, model="DistMult", out=tmp_path / "b", **options)
    torch.testing.assert_close(general.model.state_dict(), expected.model.state_dict())
    assert general.metrics["mrr"] == pytest.approx(expected.metrics["mrr"], abs=1e-3)


@pytest.mark.parametrize("model", ["ConvE", "RGCN", "PairRE"])
def test_run_model_scores_id_tensors(nations, model, tmp_path):
    run = kgenb.train(nations, model=model, embedding_dim=16, num_neg=2, max_epochs=1, out=tmp_path)
    head, relation, tail = torch.tensor(nations.test).T
    expected = torch.tensor(run.score(nations.to_frame("test")).score.tolist())
    assert isinstance(run.model, torch.nn.Module)
    torch.testing.assert_close(run.model(head, relation, tail), expected)
    torch.testing.assert_close(run.model(head, relation)[range(len(tail)), tail], expected)


def test_model_kwargs_are_swept_and_equal_on_the_command_line(nations, tmp_path, capsys):
    options = dict(model="TuckER", embedding_dim=8, num_neg=2, max_epochs=1, progress=False)
    grid = {"model_kwargs": {"core_dim": [2, 3]}}
    sweep = kgenb.sweep(nations, grid=grid, workers=1, out=tmp_path / "sweep", **options)
    assert sorted(sweep.table()["model_kwargs.core_dim"]) == [2, 3]
    runs = {run.model.core.shape[1]: run for run in sweep.runs.values()}

    line = "--data_dir nations --model TuckER --embedding_dim 8 --num_neg 2 --max_epochs 1 --json"
    arguments = [*line.split(), "--out", str(tmp_path / "a"), "--model_kwargs"]
    assert main(["train", *arguments, "core_dim=3"]) == 0
    assert json.loads(capsys.readouterr().out)["fingerprint"] == runs[3].fingerprint
    for value, message in [
        ("core_dim=2", "other work"),
        ("core_dim=0", "greater than 0"),
        ("core=2", "core_dim"),
    ]:
        assert main(["train", *arguments, value]) == 2 and message in capsys.readouterr().err
