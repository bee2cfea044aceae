"""The formulas in docs/prediction.md, as written there, against each model's own scores."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgenb

PAGE = Path(__file__).parent.parent / "docs/prediction.md"
MANUAL = PAGE.read_text(encoding="utf-8").partition("# Recomputing a score")[2]
TRIPLES = [("person0", "term6", "person1"), ("person1", "term7", "person2")]


@pytest.mark.parametrize(
    "model, settings",
    [
        ("TransE", {}),
        ("TransE", {"norm": 1}),
        ("DistMult", {}),
        ("ComplEx", {}),
        ("RotatE", {}),
        ("RotatE", {"norm": 2}),
    ],
)
def test_documented_formula_equals_score(model, settings, tmp_path):
    graph = kgenb.Graph.from_triples("family", dict.fromkeys(["train", "valid", "test"], TRIPLES))
    run = kgenb.train(graph, model=model, max_epochs=2, out=tmp_path, progress=False, **settings)
    namespace = {"run": run, "np": np}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], namespace)
    formula = re.search(rf"\| {model} \| `(.*)` \|", MANUAL)[1]
    assert eval(formula, namespace) == pytest.approx(
        run.score(pd.DataFrame(TRIPLES)).score[0], rel=1e-4
    )

    namespace |= {
        "h": namespace["t"],
        "t": namespace["h"],
        "r": namespace["relations"].loc[("term6", "head")].to_numpy(),
    }
    answers = run.predict(
        tail="person1", relation="term6", candidates=["person0"], include_known=True
    )
    assert eval(formula, namespace) == pytest.approx(answers.score[0], rel=1e-4)
