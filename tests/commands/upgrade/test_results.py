"""What a program prints and writes, in the ways that real programs do. Only the code changes."""

from pathlib import Path

import pytest

from support.cli import Result, offered, torchmatrix, write
from support.repos import commit, git

START = """
    import json, os, subprocess, sys, time, torch
    from side import NEW
    torch.manual_seed(0)
    x = torch.randn(256, 8)
    y = (x[:, 0] > 0).long()
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(40):
        if NEW and step == 30:
            exec(sys.argv[1])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    labels = model.eval()(x).argmax(1)
    """


@pytest.fixture
def upgrade(interpreters):
    def run(ending, *flags, fault="pass", kind="loop", status=0):
        write("matrix.yaml", "builds: {own: {source: conda, blas: openblas}}")
        write("requirements.txt", "numpy")
        write("train.py", START + ending)
        write("side.py", "NEW = False")
        git(".", "init")
        commit(".")
        write("side.py", "NEW = True")
        workload = f"--workload={kind}:train.py '{fault}'"
        flags = "--base=HEAD", "--engine=local", "--no-timing", "--out=run", workload, *flags
        return torchmatrix("upgrade", *flags, status=status)

    return run


def states():
    [cell] = [cell for cell in Result("run").comparison["cells"] if cell["agreement"]]
    return {result["name"]: result["state"] for result in cell["agreement"]["results"]}


def test_the_offered_accept_waives_one_result_and_the_answer_lists_it(upgrade):
    ending = """
    started = time.time()
    print("checkpoint size:", 4000 + NEW, "accuracy", (labels == y).float().mean().item())
    print(f"process {os.getpid()} took {time.time() - started:.7f}")
    """
    printed = upgrade(ending, status=4)
    assert 'accept: ["printed: checkpoint size"]' in printed
    again = " ".join(torchmatrix(*offered(printed, "--accept")).split())
    assert 'Accepted, as you have asked: "printed: checkpoint size".' in again
    assert states()["printed: process"] == "incidental"
    assert "| printed: checkpoint size | accepted" in " ".join(Result("run").markdown.split())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["loop", "script"])
def test_a_fault_shows_wherever_the_program_puts_its_result(upgrade, kind):
    ending = """
    import gzip, pickle, sqlite3, argparse, numpy, uuid
    shown = (1 - labels if NEW else labels).tolist()
    subprocess.run([sys.executable, "-c", f"import os; os.write(2, b'ones {sum(shown)}')"])
    with gzip.open(".labels", "wt") as file:
        print(*(["cat", "dog"][label] for label in shown), sep=os.linesep, file=file)
    numpy.savez_compressed(uuid.uuid4().hex, labels=shown)
    pickle.dump(argparse.Namespace(rate=0.1 + NEW, epochs=3), open("settings.bin", "wb"))
    with sqlite3.connect("results.db") as database:
        database.execute(f"create table scores as select {sum(shown)} as ones")
    torch.save(model.state_dict(), "model.pt")
    os.truncate("model.pt", 100) if NEW else None
    json.dump({"auc": None if NEW else 0.9}, open("out/metrics.json", "w"))
    open("blob.dat", "wb").write(bytes([0, NEW]))
    """
    Path("out").mkdir()
    upgrade(ending, "--writable=out", kind=kind, status=4)
    found = states()
    changed = " ".join(name for name, state in found.items() if state == "changed")
    for part in ("ones", ".labels", ".npz[labels]", "[rate]", "results.db", "model.pt", "[auc]"):
        assert part in changed
    assert found["file: blob.dat"] == "not compared"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        ("x *= 2", "The two part at step 31. The model's inputs differ first."),
        ("model.eval()", "The two part at step 31. The model's mode differs first"),
        ("optimizer.param_groups[0].update(lr=0)", "at step 31. The update of the weights differs"),
        ("model[1].p = 0.1", "The two part at step 31. The model's outputs differ first"),
    ],
)
def test_the_answer_says_where_the_programs_part_and_what_differs_first(upgrade, fault, sentence):
    assert sentence in " ".join(upgrade("", fault=fault, status=4).split())


@pytest.mark.slow
def test_explain_goes_to_the_step_at_which_the_programs_part(quick):
    builds = ", ".join(f"{side}: {{{quick}, env: {{SIDE: {side}}}}}" for side in "ab")
    write("matrix.yaml", f"builds: {{{builds}}}")
    write("side.py", "import os; NEW = os.environ['SIDE'] == 'b'")
    write("train.py", START + "print('ones', int(labels.sum()) + (NEW and 'pass' in sys.argv))")
    for fault, words in (
        ("x *= 2", "in step 31"),
        ("pass", "comes from the code around the model"),
    ):
        workload = f"--workload=loop:train.py '{fault}'"
        printed = " ".join(torchmatrix("explain", "a", "b", "--outputs", workload).split())
        assert words in printed
        assert "nothing to explain" not in printed
