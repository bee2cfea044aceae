"""Execute the examples of the README, the manual and the public docstrings.

Examples of the manual run at small sizes, and commands run in this process.
"""

import doctest
import re
import runpy
import shlex
import subprocess
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
import yaml

import kgenb
from kgenb.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/api.md"})]
get_public_objects = runpy.run_path(str(ROOT / "scripts/api_page.py"))["get_public_objects"]

# A command or Python block that matches one of these is not executed.
SKIP_RULES = {
    "needs a GPU": r"use_gpu",
    "needs a scheduler": r"--slurm|--oar|kgenb\.(Slurm|Oar)",
    "needs a network": r"wandb|--sweep_id|^pip install",
    "edits the checkout": r"^(jupytext|exec_nb) ",
}
BUNDLED_SUBSTITUTES = {
    "kinship codex-s": "nations",
    "codex-s": "nations",
    "HN-YG": "atlas",
    "DisGeNET": "clinic",
}

RUN_OPTIONS = {"max_epochs": 1, "embedding_dim": 16}
STUDY_OPTIONS = {"n_runs": 2, "groups": ["init", "all"], "workers": 1}
# By function or command name, the options that override an example's own.
SMALL_OPTIONS = {
    "train": RUN_OPTIONS,
    "study": RUN_OPTIONS | STUDY_OPTIONS,
    "sweep": RUN_OPTIONS | {"n_trials": 2, "workers": 1, "path_reranking": False},
    "protocol": RUN_OPTIONS | STUDY_OPTIONS | {"n_trials": 1, "models": ["DistMult"]},
    "cross_validate": RUN_OPTIONS | {"workers": 1, "n_folds": 2},
    "refit": {"workers": 1},
    "vote": {"size": 2},
}
NOTEBOOK_PARAMETERS = {
    "kdgene": {"experiments": ["models"], "folds": [1]},
    "reproduce": {"max_hours": 1e-12},
}


def extract_examples(page):
    """Yield the language and the source of each Python block and each command of `page`."""
    text = page.read_text(encoding="utf-8")
    for language, source in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if language == "python":
            yield language, source
        else:
            yield from ((language, line) for line in source.replace("\\\n", " ").splitlines())


def wrap_with_overrides(function, overrides):
    return wraps(function)(
        lambda *arguments, **keywords: function(*arguments, **keywords | overrides)
    )


@contextmanager
def patch_experiment_sizes():
    """Apply `SMALL_OPTIONS` to every call of the public functions and methods that train."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for owner, name, overrides in [
            *((kgenb, name, SMALL_OPTIONS[name]) for name in SMALL_OPTIONS.keys() & kgenb.__all__),
            (kgenb.Sweep, "study", STUDY_OPTIONS),
            (kgenb.Study, "refit", SMALL_OPTIONS["refit"]),
        ]:
            monkeypatch.setattr(owner, name, wrap_with_overrides(getattr(owner, name), overrides))
        yield


@patch_experiment_sizes()
def run_python(source, namespace):
    exec(source, namespace)


def run_kgenb(command, *arguments):
    line = shlex.join(arguments)
    for name, value in SMALL_OPTIONS.get(command, {}).items():
        if f"{name}=" not in line:  # a setting in a sweep's grid cannot also be fixed
            line = re.sub(rf"--{name}( [^-\s]\S*)+", "", line)
            line += (
                f" --{name}={value}"
                if value is False
                else f" --{name} {' '.join(value) if isinstance(value, list) else value}"
            )
    assert main([command, *shlex.split(line)]) == 0


def run_papermill(path, output_path, *arguments):
    """Execute the code cells with the parameters injected. test_papermill.py uses real kernels."""
    flags, names, values = arguments[::3], arguments[1::3], arguments[2::3]
    assert set(flags) <= {"-p"}
    parameters = dict(zip(names, map(yaml.safe_load, values), strict=True))
    namespace = {}
    for cell in nbformat.read(ROOT / path, as_version=4).cells:
        if cell.cell_type == "code":
            run_python(re.sub(r"(?m)^%.*", "", cell.source), namespace)
        if "parameters" in cell.metadata.get("tags", []):
            namespace |= parameters | NOTEBOOK_PARAMETERS.get(Path(path).stem, {})


def check_make_target(*arguments):
    subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)


COMMANDS = {"kgenb": run_kgenb, "papermill": run_papermill, "make": check_make_target}


def run_example(language, source, namespace):
    """Execute one example, unless a skip rule matches it."""
    if any(re.search(pattern, source) for pattern in SKIP_RULES.values()):
        return
    for name, substitute in BUNDLED_SUBSTITUTES.items():
        source = source.replace(name, substitute)
    if language == "python":
        run_python(source, namespace)
    else:
        program, *arguments = shlex.split(source, comments=True)
        COMMANDS[program](*arguments)


def write_input_files():
    """Write the files that the manual's examples read into the working directory."""
    pairs = [f"gene{i},disease{j}" for i in range(20) for j in range(10) if (i + j) % 3]
    Path("export.csv").write_text("\n".join(["gene,disease", *pairs]), encoding="utf-8")
    Path("queries.csv").write_text("head,relation,tail\nperson0,term6,\n", encoding="utf-8")
    Path("candidates.txt").write_text("person1\nperson2\n", encoding="utf-8")
    results_directory = Path("figures/results")
    results_directory.mkdir(parents=True)
    table = pd.read_csv(ROOT / results_directory / "stability.csv")
    kgenb.save(table[table.data == "nations"], results_directory / "stability.csv")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(extract_examples(page))], ids=lambda page: page.name
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()
    namespace = {}
    for language, source in extract_examples(page):
        try:
            run_example(language, source, namespace)
        except BaseException as error:
            error.add_note(f"In this example of {page.name}:\n{source}")
            raise


@pytest.fixture(scope="module")
def docstring_directory(tmp_path_factory):
    """One working directory for all docstrings, so that equal runs are trained only once."""
    return tmp_path_factory.mktemp("docstrings")


def list_docstring_examples():
    parser = doctest.DocTestParser()
    for public_name in kgenb.__all__:
        for name, public_object in get_public_objects(public_name).items():
            example = parser.get_doctest(public_object.__doc__ or "", {}, name, None, 0)
            if example.examples:
                yield pytest.param(example, id=name)


@pytest.mark.parametrize("example", list(list_docstring_examples()))
def test_docstring_example_runs(example, docstring_directory, monkeypatch):
    monkeypatch.chdir(docstring_directory)
    example.globs["kgenb"] = kgenb
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
