"""The installed package: built as a wheel, and run outside the checkout."""

import importlib
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_study_runs_from_wheel_and_compiles_each_kernel_once(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    run_command(sys.executable, "-m", "build", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)

    environment = os.environ | {
        "PYTHONPATH": str(site),
        "NUMBA_DEBUG_CACHE": "1",
        "PYTHONUNBUFFERED": "1",
    }
    program = "import sys; from kgenb.cli.main import main; sys.exit(main())"
    study = "study --data_dir umls --model ComplEx --groups all --n_runs 3 --max_epochs 1".split()
    study += ["--workers", "2", "--json"]
    *cache_log, output = run_command(
        sys.executable, "-c", program, *study, cwd=tmp_path, env=environment
    ).splitlines()
    assert json.loads(output)["table"]["all"]["n_runs"] == 3

    (study_directory,) = (tmp_path / "runs").iterdir()
    run_command(
        sys.executable, "-c", program, "report", study_directory, cwd=tmp_path, env=environment
    )
    assert "Stability of ComplEx on umls" in (study_directory / "report.html").read_text(
        encoding="utf-8"
    )

    saved_kernels = [line for line in cache_log if "data saved to" in line]
    loaded_kernels = [line for line in cache_log if "data loaded from" in line]
    assert (
        saved_kernels
        and len(saved_kernels) == len(set(saved_kernels))
        and len(loaded_kernels) > len(saved_kernels) / 2  # helpers are linked into their callers
    )
    print_data_path = "from kgenb.files import get_resource_path; print(get_resource_path('umls'))"
    assert run_command(
        sys.executable, "-c", print_data_path, cwd=tmp_path, env=environment
    ).startswith(str(site))
    notebook_names = {path.stem for path in site.glob("kgenb/_nbs/*.ipynb")}
    assert notebook_names == {"train", "sweep", "study", "reproduce", "figures", "hynt", "kdgene"}


@pytest.mark.parametrize(
    "code, heavy_module",
    [
        ("import kgenb", "numpy"),
        ("from kgenb.cli.main import main; main(['--help']); main(['study', '-h'])", "numpy"),
        (
            "import kgenb; kgenb.load('nations'); kgenb.load_run; kgenb.load_study; kgenb.status",
            "torch",
        ),
    ],
)
def test_heavy_libraries_load_only_when_used(code, heavy_module):
    run_command(
        sys.executable, "-c", f"{code}; import sys; assert {heavy_module!r} not in sys.modules"
    )


def test_every_public_name_resolves():
    import kgenb

    assert [getattr(kgenb, name).__name__ for name in kgenb.__all__] == kgenb.__all__


def test_every_signature_evaluates():
    import kgenb

    names = [module.name for module in pkgutil.walk_packages(kgenb.__path__, "kgenb.")]
    modules = [name for name in names if not name.endswith(("__main__", "gpu_masks"))]
    members = [m for name in modules for _, m in inspect.getmembers(importlib.import_module(name))]
    members += [m for owner in members if inspect.isclass(owner) for m in vars(owner).values()]
    package_functions = {m for m in members if inspect.isfunction(m) and m.__module__ in modules}
    assert {kgenb.save, kgenb.Study.plot} <= package_functions
    for function in package_functions:
        inspect.signature(function)  # evaluates the annotations, as help() and editors do
