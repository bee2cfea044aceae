"""Copy nbs/ to _proc/ for Quarto, without hidden cells and directives.

`nbdev_docs` replaces exported cells with their signatures. These pages show the code instead.
"""

import shutil
from pathlib import Path

from execnb.nbio import write_nb
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor
from nbdev.processors import hide_, strip_ansi

ROOT = Path(__file__).parents[1]


def copy_site_sources(output_directory):
    """Replace `output_directory` with a processed copy of nbs/, following symbolic links."""
    shutil.rmtree(output_directory, ignore_errors=True)
    shutil.copytree(ROOT / "nbs", output_directory)
    for path in output_directory.glob("*/*.ipynb"):
        processor = NBProcessor(path, [FrontmatterProc, hide_, strip_ansi])
        processor.process()
        processor.nb.cells = [cell for cell in processor.nb.cells if cell.source.strip()]
        write_nb(processor.nb, path)


if __name__ == "__main__":
    copy_site_sources(ROOT / "_proc")
