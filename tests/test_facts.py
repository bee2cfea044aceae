"""HyNT through the public API: training, prediction, studies and the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.cli.main import main
from kgenb.data.fact_graph import fit_scaling
from kgenb.data.generated import generate_atlas

OPTIONS = dict(model="HyNT", embedding_dim=32, feed_forward_dim=64, batch_size=64, progress=False)
VISIT_QUERY = dict(head="traveller0", relation="visits")


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    settings = dict(max_epochs=50, eval_every=50, lr=0.005, label_smoothing=0.1, dropout_encoder=0)
    return kgenb.train("atlas", out=tmp_path_factory.mktemp("run"), **OPTIONS, **settings).path


@pytest.fixture
def run(trained_directory):
    return kgenb.load_run(trained_directory)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = dict(max_epochs=8, eval_every=8, lr=0.005, groups="all", n_runs=2, workers=1)
    return kgenb.study("atlas", out=tmp_path_factory.mktemp("study"), **OPTIONS, **options)


def test_answer_depends_on_qualifier(run):
    for landmark in range(24):
        best = run.predict(
            **VISIT_QUERY, qualifiers={"to_see": f"landmark{landmark}"}, include_known=True
        )
        assert best.entity[0] == f"city{landmark // 2}"
    assert run.metrics["relation_mrr"] > 0.99
    assert run.metrics["rmse"] < run.metrics["rmse_baseline"] / 3


def test_any_position_can_be_predicted(run):
    def predict_best(**query):
        return run.predict(**query, include_known=True).iloc[0]

    assert predict_best(**VISIT_QUERY, tail="city3", qualifiers={"to_see": None}).entity in (
        "landmark6",
        "landmark7",
    )
    assert (
        predict_best(**VISIT_QUERY, tail="city3", qualifiers=[("?", "landmark6")]).relation
        == "to_see"
    )
    assert predict_best(head="city3", tail="country0").relation == "lies_in"
    assert predict_best(head="city3", tail=5e5, qualifiers={"time": 1994}).relation == "population"
    assert predict_best(
        relation="visits", tail="city3", qualifiers={"to_see": "landmark6"}
    ).entity.startswith("traveller")

    population = float(
        generate_atlas().query("head == 'city3' and v1 == '2000-01-01'")["tail"].item()
    )
    city = dict(head="city3", relation="population")
    assert predict_best(**city, qualifiers={"time": "2000-01-01"}).value == pytest.approx(
        population, rel=0.15
    )
    date = predict_best(**city, tail=population, qualifiers={"time": None}).value
    assert pd.Timestamp("1985") < date < pd.Timestamp("2015")


def test_known_answers_are_filtered_only_with_equal_qualifiers(run):
    head, relation, tail, q, v = (
        generate_atlas().query("relation == 'visits' and q2.isna()").iloc[0, :5]
    )
    assert tail not in set(
        run.predict(head=head, relation=relation, qualifiers={q: v}, k=99).entity
    )
    assert tail in set(run.predict(head=head, relation=relation, k=99).entity)


def test_the_order_of_qualifiers_changes_no_bit(run):
    pairs = [("to_see", "landmark1"), ("by", "transport1"), ("time", 1999)] * 9
    assert run.predict(**VISIT_QUERY, qualifiers=pairs).equals(
        run.predict(**VISIT_QUERY, qualifiers=pairs[::-1])
    )


def test_batch_prediction_equals_single_prediction(study):
    queries = pd.DataFrame(
        [VISIT_QUERY | {"qualifiers": {"to_see": f"landmark{i}"}} for i in (1, 9)]
    )
    batch = study.predict(queries=queries, k=3)
    single = study.predict(**VISIT_QUERY, qualifiers={"to_see": "landmark9"}, k=3)
    assert batch.qualifiers[3] == "to_see: landmark9"
    pd.testing.assert_frame_equal(
        batch.loc[3:, single.columns].reset_index(drop=True), single, atol=1e-5
    )


def test_a_study_measures_entities_relations_and_numbers(study):
    row, runs = study.table(k=1).loc["all"], study.runs["all"]
    for name in ("mrr", "relation_mrr", "rmse"):
        assert row[name] == pytest.approx(np.mean([run.metrics[name] for run in runs]))
    tops = [run.get_relation_ranking().top[:, 0] for run in runs]
    assert row.relation_overlap == pytest.approx(np.mean(tops[0] == tops[1]))
    assert 0 < row.number_std < row.rmse and 0 < row.overlap < 1

    trend = study.trend(head="city3", relation="population", over="time")
    assert (trend.lowest < trend.value).all() and (trend.value < trend.highest).all()
    assert "relation_overlap" in study.report().read_text(encoding="utf-8")
    assert study.ensemble().ranking.n_candidates.tolist() == runs[0].ranking.n_candidates.tolist()
    assert runs[0].get_ranking(60).top[:, :50].tolist() == runs[0].ranking.top.tolist()


def test_the_command_line(study, capsys, tmp_path):
    def read_output(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    query = "--head city3 --relation population --tail 500000 --qualifier time ?".split()
    (answer,) = read_output("predict", study.path, *query, "--out", tmp_path / "when.xlsx")
    assert answer["lowest"] <= answer["value"] <= answer["highest"] and len(answer["value"]) == 10
    assert "qualifiers" in read_output("measure", study.path, "--least_stable", 1)[0]

    generate_atlas().rename(columns={"v1": "detail"}).query("q1 == 'time'").drop(
        columns=["q1", "q2", "v2"]
    ).to_csv(file := tmp_path / "sizes.csv", index=False)
    options = "--model hynt --qualifiers detail --max_epochs 1 --embedding_dim 8".split()
    assert read_output("train", "--data_dir", file, *options, "--out", tmp_path / "run")["rmse"] > 0
    assert kgenb.load_run(tmp_path / "run").graph.dated == ("detail",)


@pytest.mark.slow
def test_sweeps_notebooks_refits_and_plain_triples(nations, tmp_path):
    options = OPTIONS | {"max_epochs": 1}
    sweep = kgenb.sweep("atlas", grid={"lr": [0.01]}, out=tmp_path / "a", notebooks=True, **options)
    (trial,) = sweep.runs.values()
    assert (
        trial.fingerprint
        == kgenb.train("atlas", out=tmp_path / "b", lr=0.01, **options).fingerprint
    )
    assert trial.refit().predict(head="city1", relation="population").value.notna().all()

    study = kgenb.study(nations, out=tmp_path / "c", groups="all", n_runs=2, workers=1, **options)
    assert "rmse" not in study.table() and study.report().exists()
    run = study.runs["all"][0]
    best = run.predict(head="usa", relation="embassy", include_known=True).iloc[0]
    triple = pd.DataFrame([["usa", "embassy", best.entity]], columns=["head", "relation", "tail"])
    assert run.score(triple).score[0] == pytest.approx(best.score, abs=1e-5)


@pytest.mark.parametrize(
    "settings, message",
    [
        (dict(model="HyNT", num_neg=5), "num_neg does not apply to HyNT"),
        (dict(model="HyNT", embedding_dim=30), "multiple of 4"),
        (dict(model="HyNT", objective="sampled"), "masking objective"),
        (dict(num_heads=2), "only when model is HyNT"),
        ({}, "which ComplEx cannot read"),
    ],
)
def test_invalid_settings_raise_before_writing(settings, message, tmp_path):
    with pytest.raises(kgenb.KgenbError, match=message):
        kgenb.train("atlas", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_hn_yg_matches_the_authors_code(tmp_path):
    graph = kgenb.load("HN-YG")
    born = graph.relations.encode(["wasBornOnDate"])
    scaled = fit_scaling(graph, "pooled").scale(born, 1980 + 90 / 366)
    assert scaled == pytest.approx(0.9793159953686578, abs=1e-9)

    metrics = kgenb.train(
        graph, model="HyNT", scaling="pooled", max_epochs=50, out=tmp_path
    ).valid_metrics
    assert metrics["mrr"] > 0.146 and metrics["relation_mrr"] > 0.869 and metrics["rmse"] < 0.099
