"""Our ranks against PyKEEN's, on the same trained weights."""

import numpy as np
import pytest
import torch

import kgenb

pytestmark = pytest.mark.slow


def convert_to_pykeen(run):
    from pykeen.models import ERModel
    from pykeen.nn import Embedding
    from pykeen.triples import KGInfo

    name, graph = run.config.model, run.graph
    entities, relations = (
        torch.tensor(run.weights()[table]) for table in ("entities", "relations")
    )
    if name in ("ComplEx", "RotatE"):
        entities = torch.complex(*entities.chunk(2, dim=1))
    if name == "ComplEx":
        relations = torch.complex(*relations.chunk(2, dim=1))
    if name == "RotatE":
        relations = torch.polar(torch.ones_like(relations), relations)
    # PyKEEN puts each inverse relation right after its original.
    relations = torch.stack(relations.chunk(2), dim=1).flatten(0, 1)

    def build_embedding(values):
        stored = torch.view_as_real(values) if values.is_complex() else values
        return Embedding(
            max_id=len(values),
            shape=values.shape[1:],
            dtype=values.dtype,
            initializer=lambda empty: stored.reshape(empty.shape).clone(),
        )

    return ERModel(
        triples_factory=KGInfo(
            len(graph.entities), len(graph.relations), create_inverse_triples=True
        ),
        interaction=name,
        interaction_kwargs={"p": run.config.norm} if name == "TransE" else None,
        entity_representations=build_embedding(entities),
        relation_representations=build_embedding(relations),
        random_seed=0,
    )


@pytest.mark.parametrize("data", ["kinship", "codex-s"])
@pytest.mark.parametrize(
    "model, settings",
    [
        ("DistMult", {}),
        ("ComplEx", {}),
        ("TransE", {}),
        ("TransE", {"norm": 1}),
        ("RotatE", {"norm": 2}),
    ],
)
def test_ranks_equal_pykeens(data, model, settings, tmp_path):
    from pykeen.evaluation import RankBasedEvaluator

    run = kgenb.train(data, model=model, max_epochs=5, out=tmp_path, progress=False, **settings)
    train, valid, test = (
        torch.tensor(split) for split in (run.graph.train, run.graph.valid, run.graph.test)
    )
    pykeen_model, evaluator = convert_to_pykeen(run), RankBasedEvaluator(clear_on_finalize=False)
    evaluator.evaluate(
        pykeen_model, test, additional_filter_triples=[train, valid], batch_size=64, use_tqdm=False
    )

    # Two float32 programs may order two candidates differently when their scores are this close.
    scores = torch.cat(
        [pykeen_model.predict_t(test[:, :2]), pykeen_model.predict_h(test[:, 1:])]
    ).detach()
    target = scores.gather(1, torch.cat([test[:, 2], test[:, 0]])[:, None])
    near_ties = (torch.isclose(scores, target, rtol=1e-6, atol=1e-6).sum(1) - 1).numpy()
    assert (near_ties > 0).mean() < 0.03

    for ties in ("optimistic", "pessimistic", "realistic"):
        pykeen_ranks = np.concatenate(
            [*evaluator.ranks["tail", ties], *evaluator.ranks["head", ties]]
        )
        assert (np.abs(run.ranking.ranks(ties) - pykeen_ranks) <= near_ties).all()
    print(f"{(run.ranking.ranks() != pykeen_ranks).sum()} of {len(pykeen_ranks)} ranks differ")


def test_pykeens_data_sets_and_triples_load():
    from pykeen.datasets import Kinships

    dataset, expected = Kinships(), kgenb.load("kinship")
    loaded = kgenb.load(dataset)
    for split in ("train", "valid", "test"):
        assert sorted(getattr(loaded, split).tolist()) == sorted(getattr(expected, split).tolist())
    assert len(kgenb.load(dataset.training).test) == round(len(expected.train) / 10)


@pytest.mark.parametrize("model", ["TuckER", "RESCAL", "PairRE"])
def test_scores_equal_pykeens(model, tmp_path):
    from pykeen.nn import PairREInteraction, RESCALInteraction, TuckERInteraction

    options = dict(embedding_dim=16, num_neg=10, max_epochs=2, progress=False)
    run = kgenb.train("kinship", model=model, out=tmp_path, **options)
    head, relation, tail = torch.tensor(run.graph.test).T
    h, r, t = run.model.entities[head], run.model.relations[relation], run.model.entities[tail]
    if model == "TuckER":
        interaction = TuckERInteraction(16, 32, apply_batch_normalization=False).eval()
        interaction.core_tensor.data = run.model.core.data
    elif model == "RESCAL":
        interaction, r = RESCALInteraction(), r.view(-1, 16, 16)
    else:
        interaction, r = PairREInteraction(p=1), r.chunk(2, dim=1)
    scores = torch.tensor(run.score(run.graph.to_frame("test")).score.tolist())
    torch.testing.assert_close(scores, interaction(h, r, t), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("has_inverses", [False, True])
def test_pykeen_result_has_its_own_metrics_and_no_leak(has_inverses):
    from pykeen.datasets import Nations
    from pykeen.pipeline import pipeline

    dataset = Nations(create_inverse_triples=has_inverses)
    result = pipeline(dataset=dataset, model="TransE", epochs=2, random_seed=1, use_tqdm=False)
    expected = result.get_metric("both.realistic.inverse_harmonic_mean_rank")
    assert kgenb.ExternalRun(dataset, result).metrics["mrr"] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(kgenb.KgenbError, match="was trained on .* test triples"):
        kgenb.ExternalRun(dataset.training, result)
