"""An answer depends only on its query, and never on an untrained vector."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.data.facts import NUMBER
from kgenb.files import read_json, write_json
from kgenb.runs.storage import compute_fingerprint, write_arrays

OPTIONS = dict(embedding_dim=16, max_epochs=2, progress=False)
KINDS = ["triples", "task", "facts"]


def remove_from_train(graph, label):
    """Return `graph` with every training fact about `label` moved to the test split."""
    entity = graph.entities.get_id(label)
    if isinstance(graph, kgenb.FactGraph):
        train = graph.facts["train"]
        has_entity = (train.head == entity) | (np.bincount(train.owner, train.entity == entity) > 0)
        remaining, moved = (train.take(np.flatnonzero(rows)) for rows in (~has_entity, has_entity))
        facts = {
            **graph.facts,
            "train": remaining,
            "test": train.concatenate([graph.facts["test"], moved]),
        }
        return graph.from_facts(graph.name, graph.entities, graph.relations, facts, graph.dated)
    has_entity = (graph.train[:, ::2] == entity).any(1)
    return replace(
        graph, train=graph.train[~has_entity], test=np.r_[graph.test, graph.train[has_entity]]
    )


COLD_ENTITIES = {"triples": ["virus"], "task": ["disease0", "gene1"], "facts": ["city1"]}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    def create_study(kind, data, **settings):
        graph = kgenb.load(data)
        for label in COLD_ENTITIES[kind]:
            graph = remove_from_train(graph, label)
        out = tmp_path_factory.mktemp(kind)
        return kgenb.study(graph, groups="all", n_runs=2, workers=1, out=out, **OPTIONS, **settings)

    return {
        "triples": create_study("triples", "umls", model="TransE", num_neg=10),
        "task": create_study("task", "clinic", model="DistMult", num_neg=10),
        "facts": create_study("facts", "atlas", model="HyNT"),
    }


def draw_queries(graph, rng):
    """Return tail queries of several relations, some of them about a cold entity."""
    triples = graph.merge_all_splits().train
    cold = triples[graph.degrees[triples[:, 0]] == 0]
    head, relation, _ = np.r_[rng.choice(triples, 8), rng.choice(cold, 2)].T
    queries = {"head": graph.entities.decode(head), "relation": graph.relations.decode(relation)}
    queries = pd.DataFrame(queries).assign(tail=None).drop_duplicates()
    if isinstance(graph, kgenb.FactGraph):
        queries["qualifiers"] = [[("time", 2000 + n)] * (n % 2) for n in range(len(queries))]
    return queries


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rule", [None, "range", "borda"])
@pytest.mark.parametrize("kind", KINDS)
def test_score_equals_predict_for_any_batch(studies, kind, rule, seed):
    study, rng = studies[kind], np.random.default_rng(seed)
    predictor = study.ensemble(rule) if rule else study.runs["all"][0]
    queries = draw_queries(study.graph, rng)
    answers = predictor.predict(queries=queries, k=20, include_known=True)
    key = [name for name in ("head", "relation", "qualifiers", "rank") if name in answers]

    shuffled = queries.sample(frac=0.5, random_state=seed)
    for subset in (shuffled, queries.tail(1)):
        shorter = predictor.predict(queries=subset, k=3, include_known=True).set_index(key)
        expected = answers.set_index(key).loc[shorter.index]
        assert len(shorter) == 3 * len(subset) and shorter.entity.equals(expected.entity)
        np.testing.assert_allclose(shorter.score, expected.score, rtol=1e-5, atol=1e-6)

    triples = answers[key[:-1]].assign(tail=answers.entity)
    for row_count in (1, 2, len(triples)):
        rows = rng.permutation(len(triples))[:row_count]
        scored = predictor.score(triples.iloc[rows])
        np.testing.assert_allclose(scored.score, answers.score[rows], rtol=1e-5, atol=1e-6)
        assert scored.known.tolist() == answers.known[rows].tolist()


def test_study_score_equals_predict_outside_candidate_pool(studies):
    study, query = studies["task"], dict(head="disease3", relation="has_gene", include_known=True)
    answers = study.predict(**query, candidates=["disease5", "gene7"])
    for entity, score in zip(answers.entity, answers.score, strict=True):
        assert study.score([("disease3", "has_gene", entity)]).score[0] == pytest.approx(score)
    assert len(answers) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_cold_entity_gets_frequent_answers_and_is_excluded(studies, kind):
    study, label = studies[kind], COLD_ENTITIES[kind][0]
    graph, run = study.graph, study.runs["all"][0]
    relation = graph.test[graph.test[:, 0] == graph.entities.get_id(label), 1][0]
    counts = np.bincount(graph.train[graph.train[:, 1] == relation, 2])
    query = dict(relation=graph.relations.labels[relation], include_known=True)
    for predictor in (run, study):
        answers = predictor.predict(head=label, k=3, **query)
        assert answers.entity.tolist() == graph.entities.decode((-counts).argsort(stable=True)[:3])
        assert answers.score.tolist() == sorted(counts)[::-1][:3] and not answers.query_degree.any()

        head, _, tail = graph.entities.decode(
            graph.train[graph.train[:, 1] == relation][0] * [1, 0, 1]
        )
        for side in ({"head": head}, {"tail": tail}):
            answers = predictor.predict(k=1000, **side, **query)
            assert (
                answers.query_degree.all()
                and not answers.entity.isin([*COLD_ENTITIES[kind], *side.values()]).any()
            )
        assert predictor.score([(head, query["relation"], label)]).score[0] == -np.inf

    assert label not in run.neighbours(head, k=1000).entity.tolist()
    for call in (
        lambda: run.neighbours(label),
        lambda: run.predict_relation(head=label, tail=tail),
    ):
        with pytest.raises(kgenb.KgenbError, match="is in no training triple"):
            call()


def test_a_cold_entity_gets_the_mean_of_a_number(studies):
    study = studies["facts"]
    facts, relation = study.graph.facts["train"], study.graph.relations.get_id("population")
    expected = facts.number[(facts.relation == relation) & (facts.entity == NUMBER)].mean()
    answer = study.predict(head="city1", relation="population")
    assert (answer.value[0], answer.query_degree[0]) == (pytest.approx(expected), 0)


@pytest.mark.parametrize("is_vote", [False, True])
def test_task_metrics_describe_what_predict_returns(studies, is_vote):
    study = studies["task"]
    predictor, graph = study.ensemble() if is_vote else study.runs["all"][0], study.graph
    filtered = {tuple(triple) for triple in graph.merge_into_train("valid").train.tolist()}
    test, hit_counts = graph.test[graph.task.is_target_triple(graph.test)], np.zeros(2)
    for head, relation in np.unique(test[:, :2], axis=0):
        labels = dict(head=graph.entities.labels[head], relation=graph.relations.labels[relation])
        answers = graph.entities.encode(
            predictor.predict(**labels, k=999, include_known=True).entity
        )
        answers = [tail for tail in answers if (head, relation, tail) not in filtered]
        hit_counts += [np.isin(answers[:n], test[test[:, 0] == head, 2]).sum() for n in (10, 50)]
    expected = pytest.approx(hit_counts / len(test))
    assert [predictor.metrics["hr@10"], predictor.metrics["hr@50"]] == expected
    assert predictor.task_metrics().loc[("all", "model"), ["hr@10", "hr@50"]].tolist() == expected
    assert predictor.metrics["mrr"] == predictor.ranking.compute_metrics()["mrr"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_saved_answers_are_valid_queries(studies, suffix, tmp_path):
    run = studies["facts"].runs["all"][0]
    answers = run.predict(queries=draw_queries(run.graph, np.random.default_rng(0)), k=1)
    kgenb.save(answers, file := tmp_path / f"answers{suffix}")
    assert answers.qualifiers.any()
    pd.testing.assert_frame_equal(run.predict(queries=file, k=1), answers)


def test_every_entry_point_takes_the_tables_that_load_takes(tmp_path):
    rows = np.random.default_rng(0).integers([30, 2, 30], size=(400, 3))
    floats = pd.DataFrame(rows, columns=["head", "relation", "tail"]).astype({"tail": float})
    floats.to_csv(file := tmp_path / "floats.csv", index=False)
    run = kgenb.train(rows, model="DistMult", out=tmp_path / "run", **OPTIONS)
    expected = run.score(floats).score.tolist()
    for table in (rows, rows.astype(float), rows.astype(str).tolist(), floats, file):
        assert kgenb.load(table).digest == run.graph.digest
        assert run.score(table).score.tolist() == expected
    answers = run.predict(head="5", relation="0", candidates=["1", "2"], include_known=True)
    for label, candidates in [(5, [1, 2]), (5.0, pd.DataFrame({"entity": [1.0, 2.0]}))]:
        options = dict(candidates=candidates, include_known=True)
        assert run.predict(head=label, relation=0, **options).equals(answers)
        assert run.predict(queries=[(label, 0, None)], **options).score.equals(answers.score)

    for call in [
        lambda: run.score(5),
        lambda: run.score(floats, colums=[0, 1, 2]),
        lambda: run.predict(queries={"head": 5}),
        lambda: run.predict(head=[5], relation=0),
        lambda: run.predict(head=5, relation=0, candidates=7),
        lambda: kgenb.load_run(5),
        lambda: kgenb.train(rows, out=5),
        lambda: kgenb.save("answers", tmp_path / "answers.csv"),
        lambda: kgenb.load("DisGeNET", header=True),
    ]:
        with pytest.raises(kgenb.KgenbError):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
def test_predict_maps_weights_and_imports_no_training_code(studies):
    script = """
import sys, kgenb
run = kgenb.load_run(sys.argv[1])
run.embeddings(), run.metrics_by("side")
assert "torch" not in sys.modules

from kgenb.models.seeded import SeededModel
SeededModel.build = None
assert len(run.predict(head="alga", relation="isa", k=3)) == 3
assert not [name for name in sys.modules if name.startswith("kgenb.training")]

lines = [line for line in open("/proc/self/maps") if "weights.safetensors" in line]
spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
assert any(start <= run.scorer.model.entities.data_ptr() < stop for start, stop in spans)
"""
    subprocess.run(
        [sys.executable, "-c", script, studies["triples"].runs["all"][0].path], check=True
    )


@pytest.mark.parametrize("kind", KINDS)
def test_float16_weights_are_scored_in_float32(studies, kind, tmp_path):
    original = studies[kind].runs["all"][0]
    queries, results = draw_queries(original.graph, np.random.default_rng(0)), []
    for dtype in ("float16", "float32"):
        weights = {
            name: array.astype(np.float16).astype(dtype) if array.dtype == np.float32 else array
            for name, array in original.weights().items()
        }
        path = shutil.copytree(original.path, tmp_path / dtype)
        write_arrays(path / "weights.safetensors", weights)
        result = read_json(path / "result.json") | {"fingerprint": compute_fingerprint(weights)}
        write_json(path / "result.json", result)
        run = kgenb.load_run(path)
        assert run.weights()["entities"].dtype == dtype
        results.append([run.predict(queries=queries), run.embeddings(), run.norms()])
    for actual, expected in zip(*results, strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
