"""Package metadata comes from settings.ini, which nbdev reads too."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license=settings["license"],
    keywords=settings["keywords"],
    author=settings["author"],
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={
        "dev": settings["dev_requirements"].split(),
        "rdf": settings["rdf_requirements"].split(),
        "bench": settings["bench_requirements"].split(),
    },
    entry_points={"console_scripts": settings["console_scripts"].split()},
    packages=[*find_packages(include=["kgenb*"]), "kgenb._data", "kgenb._nbs"],
    package_dir={"kgenb._data": "data", "kgenb._nbs": "nbs/run"},
    package_data={
        "kgenb": ["py.typed"],
        "kgenb._data": ["*.md", "*.toml", "*.html", "*/*.txt"],
        "kgenb._nbs": ["*.ipynb"],
    },
    include_package_data=False,
)
