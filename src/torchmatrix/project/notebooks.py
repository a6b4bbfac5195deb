"""A Jupyter notebook as a script."""

from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import shown


def is_notebook(path: Path) -> bool:
    return path.suffix == ".ipynb"


def script_of(notebook: Path) -> str:
    """Return a notebook's code cells as a script, with magics and shell commands as comments."""
    import jupytext  # It is imported here because that is slow.

    try:
        cells = jupytext.reads(notebook.read_text(encoding="utf-8-sig"), "ipynb")
    except Exception as error:  # nbformat's errors share no base class.
        cause = f"cannot read the notebook {shown(notebook)} ({type(error).__name__})"
        raise InputError(cause, "save it again from Jupyter") from None
    language = cells.metadata.get("kernelspec", {}).get("language", "python")
    if language.lower() != "python":
        raise InputError(f"{shown(notebook)} is a notebook in {language}, and not in Python")
    cells.metadata.clear()
    return str(jupytext.writes(cells, "py:percent"))
