"""`init`: files to start from."""

import shutil
from pathlib import Path

from torchmatrix.arguments.shared import BaseRequest
from torchmatrix.model.errors import InputError


def init(request: BaseRequest) -> int:
    """Write a starter workload and matrix.yaml into this folder."""
    matrix = request.matrix or Path("matrix.yaml")
    starters = Path(__file__).with_name("starter")
    targets = {"matrix.yaml": matrix, "my_model.py": matrix.with_name("my_model.py")}
    if all(target.exists() for target in targets.values()):
        raise InputError(f"{matrix} and my_model.py exist already", "move them away to start anew")
    matrix.parent.mkdir(parents=True, exist_ok=True)
    workload = " --workload my_model.py" if matrix.exists() else ""
    for name, target in targets.items():
        if target.exists():
            print(f"Kept {target}")
        else:
            shutil.copyfile(starters / f"{name}.txt", target)
            print(f"Wrote {target}")
    chosen = f" --matrix {matrix}" if request.matrix else ""
    print(f"Put your model in my_model.py, then run `torchmatrix bench{chosen}{workload}`.")
    return 0
