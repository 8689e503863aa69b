"""Run every notebook here. With `--save`, write the outputs back into it."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent

if __name__ == "__main__":
    for path in sorted(FOLDER.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        client = NotebookClient(
            notebook, timeout=600, record_timing=False, resources={"metadata": {"path": FOLDER}}
        )
        client.execute()
        if "--save" in sys.argv:
            # What libraries say on stderr is about this machine, not about the notebook.
            for cell in notebook.cells:
                if "outputs" in cell:
                    cell.outputs = [x for x in cell.outputs if x.get("name") != "stderr"]
            nbformat.write(notebook, path)
        print(f"Ran {path.name}")
