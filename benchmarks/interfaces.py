"""The same work from a running Python, from the command line and through papermill."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import pandas as pd

import kgenb

NOTEBOOKS = Path(__file__).parents[1] / "nbs/run"
SHORT = dict(model="DistMult", embedding_dim=64, num_neg=50, batch_size=2048, max_epochs=1)
TRAINING = {
    "train": SHORT,
    "study": SHORT | dict(groups="all", n_runs=2, workers=1),
    "sweep": dict(model="DistMult", num_neg=50, batch_size=2048, max_epochs=1)
    | dict(n_trials=2, workers=1),
}


def _time_call(work):
    started = perf_counter()
    work()
    return perf_counter() - started


def _process(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return partial(subprocess.run, command, capture_output=True, check=True)


def _format_options(keywords, flag=lambda name: [f"--{name}"]):
    return [argument for name, value in keywords.items() for argument in (*flag(name), value)]


def _call_python(name, data, **keywords):
    result = getattr(kgenb, name)(data, progress=False, **keywords)
    return result if name == "train" else result.table()


def _time_training(data, directory):
    for name, keywords in TRAINING.items():
        source = {"data_dir": data, **keywords}
        notebook = NOTEBOOKS / f"{name}.ipynb", directory / "executed.ipynb"
        parameters = _format_options(
            source | {"out": directory / f"papermill-{name}"}, lambda n: ["-p", n]
        )
        yield (
            name,
            partial(_call_python, name, data, out=directory / f"python-{name}", **keywords),
            _process(
                "kgenb", name, *_format_options(source), "--out", directory / f"command-{name}"
            ),
            _process("papermill", *notebook, *parameters),
        )


def _time_inference(data, directory):
    """Each interface reads its own directories, so neither finds what the other has cached."""
    run = partial(kgenb.load_run, directory / "python-train")
    study = partial(kgenb.load_study, directory / "python-study")
    a_run, a_study = directory / "command-train", directory / "command-study"
    head, relation, _ = run().graph.to_frame("test").iloc[0]
    question = dict(head=head, relation=relation)
    command = partial(_process, "kgenb")
    yield "inspect", lambda: kgenb.inspect(kgenb.load(data)), command("inspect", "--data_dir", data)
    yield (
        "predict",
        lambda: run().predict(**question),
        command("predict", a_run, *_format_options(question)),
    )
    yield (
        "consensus",
        lambda: study().predict(**question),
        command("predict", a_study, *_format_options(question)),
    )
    yield "neighbours", lambda: run().neighbours(head), command("neighbours", a_run, head)
    yield "measure", lambda: study().table(k=20), command("measure", a_study, "-k", 20)
    yield "vote", lambda: study().voting(), command("vote", a_study)
    yield "report", lambda: study().report(), command("report", a_study)
    yield "status", lambda: kgenb.status(study().path), command("status", a_study)


def benchmark_interfaces(load):
    """Seconds of each feature on a small and a large graph; Python has done its imports"""
    rows = {}
    for name in ("nations", "umls", os.environ.get("KGENB_LARGE_GRAPH", "WN18RR")):
        graph = load(name)
        with tempfile.TemporaryDirectory() as out:
            directory = Path(out)
            (data := directory / "data").mkdir()
            for split in ("train", "valid", "test"):
                graph.to_frame(split).to_csv(data / f"{split}.csv", index=False)
            for features in (_time_training, _time_inference):
                for feature, python, *others in features(str(data), directory):
                    if name == "nations":  # only to import and compile
                        python()
                    else:
                        rows[name, feature] = list(map(_time_call, [python, *others]))
    return pd.DataFrame(
        rows.values(), pd.MultiIndex.from_tuples(rows), ["Python", "command", "papermill"]
    )
