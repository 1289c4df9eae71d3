"""examples/own_norm.ipynb in a real kernel."""

import base64
import io
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

import normlab
from support import ROOT, child_env

NOTEBOOK = ROOT / "examples" / "own_norm.ipynb"


def test_it_is_stored_without_outputs():
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    assert cells and not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.headline
def test_it_goes_from_a_class_to_a_table_and_a_figure(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    definition, one_run = [cell.source for cell in notebook.cells if cell.cell_type == "code"][:2]
    again = [definition, one_run, "POWER = 2", one_run]
    notebook.cells += map(nbformat.v4.new_code_cell, again)
    client = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}})
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", str(tmp_path / "kernel")
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(env=child_env(IPYTHONDIR=str(tmp_path / "ipython")), cleanup_kc=True)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [
        output
        for output in outputs
        if output.output_type == "display_data" or "\x1b" in output.get("text", "")
    ]
    first, runs, table, figure, _, why, repeated, edited = (
        output.data for output in outputs if output.output_type == "execute_result"
    )
    assert ": learned" in first["text/html"] and runs["text/html"].count("<tr>") == 1 + 9
    assert "PowerNorm" in table["text/html"] and "3 paired" in table["text/html"]
    assert Image.open(io.BytesIO(base64.b64decode(figure["image/png"]))).width > 1000
    assert "Worth trying next" in why["text/html"]
    assert repeated == first and edited["text/plain"] != first["text/plain"]
    assert len(normlab.load_runs(tmp_path / "runs")) == 9 + 1 + 1
