"""Files in the layouts that databases and other tools export. Every row in them is invented."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgenb
from kgenb.cli.main import main

INPUTS = Path(__file__).with_name("inputs")
PRIMEKG = dict(columns=["x_id", "relation", "y_id"], type_columns=["x_type", "y_type"])
STRING = dict(columns=["protein1", "protein2"], relation="binds")
PPI = dict(source="ppi_pairs.csv", relation="binds")
WEIGHTED = dict(source="weighted_edges.tsv", columns=[0, 1], relation="binds")
# File, options, and the numbers of distinct triples, entities and relations.
LOADED = [
    ("hetionet_edges.sif", dict(nodes="hetionet_nodes.tsv"), (180, 42, 2)),
    ("typed_edges.tsv", dict(target=["DaG"]), (182, 102, 3)),
    ("primekg_kg.csv", PRIMEKG | dict(target=["disease_protein"]), (180, 42, 2)),
    ("neo4j_id_spaces.csv", {}, (120, 42, 1)),
    ("kgx_negated_edges.tsv", {}, (100, 42, 1)),
    ("kgx_negated_edges.tsv", dict(filters=["negated != True"]), (100, 42, 1)),
    ("kgx_edges.jsonl", {}, (120, 42, 1)),
    ("string_links.txt", STRING, (60, 30, 1)),
    ("annotations.gaf", dict(columns=[2, 3, 4]), (120, 42, 1)),
    (
        "ctd_genes_diseases.tsv",
        dict(columns=["DiseaseID", "GeneSymbol"], relation="r"),
        (120, 42, 1),
    ),
    ("comment_lines.tsv", {}, (120, 42, 1)),
    ("openbiolink_edges.csv", dict(columns=[0, 1, 2]), (180, 42, 2)),
    ("openke_train2id.txt", {}, (180, 42, 2)),
    ("openke_train2id.txt", dict(columns=[0, 2, 1]), (180, 42, 2)),
    ("cytoscape_multitarget.sif", {}, (120, 42, 1)),
    ("leak_pairs.tsv", dict(auxiliary=WEIGHTED), (180, 42, 2)),
    ("leak_pairs.tsv", dict(auxiliary=PPI), (180, 42, 2)),
    ("graph.nt", {}, (120, 42, 1)),
    ("graph.ttl", {}, (120, 42, 1)),
]
REFUSED = [
    ("primekg_kg.csv", dict(columns=PRIMEKG["columns"]), r"type_columns=\['x_type', 'y_type'\]"),
    ("primekg_kg.csv", dict(columns=["x", "relation", "y_id"]), "The columns are .*'y_source'"),
    ("string_links.txt", {}, "set columns|Set columns"),
    ("weighted_edges.tsv", {}, r"weights. Pass columns=\[0, 1\] and a relation"),
    ("graph_rdf12.nt", {}, "triple terms"),
    ("jf17k_original.txt", {}, "relation first"),
    ("wikipeople_nary.json", {}, "WikiPeople"),
]


@pytest.fixture(autouse=True)
def inputs_directory(monkeypatch):
    monkeypatch.chdir(INPUTS)


def count_labels(graph):
    triples = np.unique(graph.merge_all_splits().train, axis=0)
    return len(triples), len(graph.entities), len(graph.relations)


def format_arguments(options):
    for name, value in options.items():
        if isinstance(value, dict):
            rest = {k: ",".join(map(str, v)) if k == "columns" else v for k, v in value.items()}
            value = [rest.pop("source"), *(f"{k}={v}" for k, v in rest.items())]
        yield from (f"--{name}", *map(str, value if isinstance(value, list) else [value]))


@pytest.mark.parametrize("file, options, expected", LOADED)
def test_layout_loads_in_python_and_on_the_command_line(file, options, expected, capsys):
    graph = kgenb.load(file, **options)
    assert count_labels(graph) == expected and "sides" not in " ".join(graph.notes)
    assert main(["inspect", "--data_dir", file, *format_arguments(options), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["train"], figures["entities"]) == (len(graph.train), expected[1])


@pytest.mark.parametrize("file, options, message", REFUSED)
def test_ambiguous_layout_is_refused_with_its_cause(file, options, message):
    with pytest.raises(kgenb.KgenbError, match=message):
        kgenb.load(file, **options)


def test_names_come_from_node_tables_edge_tables_and_rdf_labels():
    hetionet = kgenb.load("hetionet_edges.sif", nodes="hetionet_nodes.tsv").entities
    assert hetionet.nodes["Disease::DOID:90"] == ("syndrome 0", "Disease")
    primekg = kgenb.load("primekg_kg.csv", **PRIMEKG, target="disease_protein")
    assert primekg.entities.nodes["gene/protein::1"] == ("GN0", "gene/protein")
    assert len(primekg.task.candidates) == 30 and kgenb.inspect(primekg).leaks.empty
    assert primekg.symmetric == ("protein_protein",)
    assert sum(map(bool, kgenb.load("graph.nt").entities.names)) == 30


def test_filtered_graph_with_nothing_to_hold_out_is_embedded(tmp_path):
    graph = kgenb.load(
        "string_links.txt", **STRING, filters=[("combined_score", ">=", 700)], split=(1, 0, 0)
    )
    assert (len(graph.train), len(graph.test)) == (17, 0) and "held out" in repr(
        kgenb.inspect(graph)
    )
    run = kgenb.train(graph, out=tmp_path / "run", members=2, progress=False)
    assert run.metrics == {} and len(run.embeddings()) == len(graph.entities)
    assert (
        len(kgenb.load_run(run.path).predict(head=graph.entities.labels[0], relation="binds", k=3))
        == 3
    )
    with pytest.raises(kgenb.KgenbError, match="no held-out triples"):
        kgenb.study(graph, out=tmp_path / "study")


def test_inspection_lists_ignored_columns():
    findings = kgenb.inspect("kgx_negated_edges.tsv").findings()
    assert "Ignored columns: id, primary_knowledge_source." in findings
    assert "Left out 20 negated rows." in findings


def test_openke_directory_loads_by_label(tmp_path):
    nations = kgenb.load("nations")
    for name, vocabulary in [("entity", nations.entities), ("relation", nations.relations)]:
        lines = [len(vocabulary), *(f"{x}\t{n}" for n, x in enumerate(vocabulary.labels))]
        (tmp_path / f"{name}2id.txt").write_text("\n".join(map(str, lines)), encoding="utf-8")
    for split in ("train", "valid", "test"):
        lines = [len(ids := getattr(nations, split)), *(f"{h} {t} {r}" for h, r, t in ids)]
        (tmp_path / f"{split}2id.txt").write_text("\n".join(map(str, lines)), encoding="utf-8")
    assert kgenb.load(tmp_path).digest == nations.digest


def test_networkx_graph_and_id_only_factory_load():
    import networkx

    club = networkx.karate_club_graph()
    graph = kgenb.load(club, relation="knows")
    assert count_labels(graph) == (78, 34, 1) and graph.symmetric == ("knows",)
    directed = networkx.MultiDiGraph([(u, v, "knows") for u, v in club.edges])
    networkx.set_node_attributes(directed, {0: "instructor"}, "name")
    graph = kgenb.load(directed)
    assert graph.symmetric == () and graph.entities.get_id("instructor") == 0
    factory = SimpleNamespace(mapped_triples=kgenb.load("nations").train)
    assert count_labels(kgenb.load(factory, symmetric=[])) == (1592, 14, 55)


def test_saved_graph_loads_with_the_same_splits_and_names(tmp_path):
    graph = kgenb.load("hetionet_edges.sif", nodes="hetionet_nodes.tsv")
    kgenb.save(graph, tmp_path / "splits")
    assert (
        kgenb.load(tmp_path / "splits", nodes=tmp_path / "splits/nodes.csv").digest == graph.digest
    )
    kgenb.save(graph, tmp_path / "graph.parquet")
    assert pd.read_parquet(tmp_path / "graph.parquet").split.value_counts()["test"] == len(
        graph.test
    )
    assert kgenb.load("atlas").to_frame("test").qualifiers.any()


LABELS = st.text(
    st.characters(exclude_categories=["C", "Z", "M"]) | st.sampled_from('#,;"= '),
    min_size=1,
    max_size=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.tuples(LABELS, LABELS, LABELS), min_size=1, max_size=5))
def test_labels_survive_a_round_trip(tmp_path_factory, rows):
    rows = [tuple(f"{label.strip()}x" for label in row) for row in rows]
    expected = kgenb.load(rows, split=(1, 0, 0))
    path = tmp_path_factory.mktemp("round_trip") / "graph.csv"
    kgenb.save(expected.to_frame("train"), path)
    assert kgenb.load(path, split=(1, 0, 0)).digest == expected.digest
