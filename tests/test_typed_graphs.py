"""Answers on a graph with names, types and undirected relations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.cli.main import main
from kgenb.data.vectors import read_vectors

INPUTS = Path(__file__).with_name("inputs")
FAST = dict(model="ComplEx", embedding_dim=16, num_neg=5, max_epochs=2, progress=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    nodes = pd.read_csv(INPUTS / "hetionet_nodes.tsv", sep="\t")
    nodes.loc[nodes.id.isin(["Gene::81", "Gene::82"]), "name"] = "duplicate"
    nodes.loc[nodes.id.isin(["Gene::84", "Disease::DOID:92"]), "name"] = "homonym"
    graph = kgenb.load(INPUTS / "hetionet_edges.sif", nodes=nodes, symmetric=["GiG"])
    out = tmp_path_factory.mktemp("study")
    return kgenb.study(graph, groups="all", n_runs=2, workers=1, out=out, **FAST)


@pytest.fixture
def run(study):
    return kgenb.load_run(study.runs["all"][0].path)


def test_answers_have_names_the_relations_type_and_its_degree(study, run):
    train = run.graph.to_frame("train")
    for predictor in (run, study):
        answers = predictor.predict(head="syndrome 0", relation="DaG", k=99, include_known=True)
        assert len(answers) == 30 and answers.entity.str.startswith("Gene::").all()
        assert answers.name.tolist() == [run.graph.entities.nodes[e].name for e in answers.entity]
        counts = train[train.relation == "DaG"]["tail"].value_counts()
        assert answers.degree.tolist() == counts.reindex(answers.entity, fill_value=0).tolist()
    by_id = run.predict(head="Disease::DOID:90", relation="DaG")
    assert by_id.equals(run.predict(head="SYNDROME 0", relation="DaG"))
    for relation, label in [("DaG", "Disease::DOID:92"), ("GiG", "Gene::84")]:
        expected = run.predict(head=label, relation=relation)
        assert run.predict(head="homonym", relation=relation).equals(expected)
    assert run.score([("syndrome 0", "DaG", "syndrome 1")]).score.item() == -np.inf


@pytest.mark.parametrize(
    "query, message",
    [
        (dict(head="duplicate", relation="GiG"), "their ids: Gene::81, Gene::82"),
        (dict(tail="syndrome 0", relation="DaG"), "tail of 'DaG' is Gene. Pass it as the head"),
        (dict(head="syndrome 0", relation="GiG"), "neither side"),
        (dict(head="syndrome 0", relation="DaG", candidates=["x", "Gene::80", "y"]), "'x', 'y'"),
    ],
)
def test_invalid_query_names_its_remedy(run, query, message):
    with pytest.raises(kgenb.KgenbError, match=message):
        run.predict(**query)


def test_unknown_candidates_can_be_skipped(run):
    options = dict(head="syndrome 0", relation="DaG", include_known=True, skip_unknown=True)
    assert run.predict(**options, candidates=["x", "Gene::80"]).entity.tolist() == ["Gene::80"]


def test_no_new_answer_is_a_known_edge_reversed(run):
    edges = run.graph.to_frame().query("relation == 'GiG'")
    known = {frozenset(pair) for pair in zip(edges["head"], edges["tail"], strict=True)}
    genes = sorted(set().union(*known))
    answers = run.predict(queries=pd.DataFrame({"head": genes}), relation="GiG", k=99)
    pairs = {frozenset(pair) for pair in zip(answers["head"], answers.entity, strict=True)}
    assert len(known) == len(edges) == 60 and not pairs & known
    assert len(pairs) == 30 * 29 // 2 - 60


def test_both_directions_give_the_graph_of_one_declared_direction():
    edges = pd.read_csv(INPUTS / "ppi_pairs.csv").to_numpy().tolist()
    forward, reverse = [(a, "binds", b) for a, b in edges], [(b, "binds", a) for a, b in edges]
    graphs = kgenb.load(forward + reverse), kgenb.load(reverse, symmetric="binds")
    assert graphs[0].digest == graphs[1].digest
    assert len(kgenb.load(forward + reverse, symmetric=[]).to_frame()) == 120
    with pytest.raises(kgenb.KgenbError, match="Did you mean 'binds'"):
        kgenb.load(forward, symmetric="bind")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_neighbours_exports_and_reports_show_names(study, run, suffix, tmp_path):
    assert run.neighbours("syndrome 0", k=3).name.str.len().all()
    assert main(["export", str(run.path), "--out", str(file := tmp_path / f"e.{suffix}")]) == 0
    read = pd.read_csv if suffix == "csv" else pd.read_parquet
    assert read(file).name.tolist() == run.graph.entities.names
    np.testing.assert_allclose(read_vectors(file), run.embeddings(), rtol=1e-6)
    assert "syndrome" in study.group().least_stable(99).head_name.str.cat()
