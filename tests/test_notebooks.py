"""Every notebook runs from top to bottom, with its fits cut short."""

from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
SHORT_FITS = """
import kerasrl

def _short(self, env, steps=None, *, _fit=kerasrl.Agent.fit, **options):
    return _fit(self, env, steps and min(steps, 3000), **options)

kerasrl.Agent.fit = _short
"""


@pytest.mark.long_run
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_draws_something(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SHORT_FITS))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
