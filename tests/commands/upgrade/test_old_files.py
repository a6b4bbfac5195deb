"""The new side of an upgrade must be able to load what the old side has saved."""

import pytest

from support.cli import offered, torchmatrix, write
from support.repos import commit, git

TRAINING = """
import os, torch
from side import NEW

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(8, 4)
{before}
for _ in range(8):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
{after}
print("result", model(x).sum().item())
"""
SAVE = 'torch.save(model.state_dict(), "model.pt")\n'
LOAD = 'model.load_state_dict(torch.load("model.pt"))\n'
# Each side can read what it has written itself, and the files compare as equal.
REFUSES_OLD_FILES = """
usual_load = torch.load
def load(path, **options):
    with open(path, "rb") as file:
        is_old = not file.read().endswith(b"new")
    if NEW and is_old:
        {on_old_file}
    return usual_load(path, **options)
def save(value, path, usual_save=torch.save):
    usual_save(value, path)
    with open(path, "ab") as file:
        file.write(b"new" if NEW else b"")
torch.load, torch.save = load, save
"""
RAISES = REFUSES_OLD_FILES.format(on_old_file='raise KeyError("format")')
MISREADS = REFUSES_OLD_FILES.format(
    on_old_file="return {name: 1.03 * x for name, x in usual_load(path).items()}"
)


@pytest.fixture
def upgrade(quick):
    def upgrade(before="", after="", status=0):
        write("train.py", TRAINING.format(before=before, after=after))
        write("side.py", "NEW = False")
        write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: [{{loop: train.py}}]")
        git(".", "init")
        commit(".")
        write("side.py", "NEW = True")
        return torchmatrix("upgrade", "a", "--base=HEAD", "--no-timing", status=status)

    return upgrade


def as_one_line(printed):
    return " ".join(printed.split())


def test_a_file_that_the_new_side_cannot_load_is_not_safe_until_it_is_accepted(upgrade):
    printed = upgrade(RAISES, SAVE + LOAD, status=4)
    assert "new cannot load what old has saved (model.pt): KeyError" in as_one_line(printed)
    assert "Safe: " in torchmatrix(*offered(printed, "--accept"))


@pytest.mark.slow
def test_a_file_that_the_new_side_reads_wrongly_is_not_safe(upgrade):
    printed = as_one_line(upgrade(MISREADS, SAVE + LOAD, status=4))
    assert "when new reads back what old has saved (model.pt)" in printed


def test_a_product_that_cannot_be_compared_only_with_the_old_file_is_not_shown(upgrade):
    export = """
loaded = torch.load("model.pt")["bias"]
with open("export.blob", "wb") as file:
    file.write(bytes([0, 255, 254, 1 + torch.allclose(loaded, model.bias)]) * 64)
"""
    printed = as_one_line(upgrade(MISREADS, SAVE + export, status=5))
    assert "when new reads back what old has saved (model.pt)" in printed


def test_a_program_that_only_resumes_is_started_from_the_old_file(upgrade):
    printed = upgrade(f'{RAISES}\nif os.path.exists("model.pt"): {LOAD}', SAVE, status=4)
    assert "new cannot load what old has saved (model.pt)" in as_one_line(printed)


def test_the_answer_names_what_was_loaded_and_what_never_was(upgrade):
    printed = as_one_line(upgrade(after=SAVE + LOAD + SAVE.replace("model.pt", "last.pt")))
    assert "loads the old side's model.pt" in printed
    assert "whether the new side can load an old last.pt" in printed
    assert printed.count("Running ") == 2  # These are the run itself, and one more launch.


def test_a_program_that_reads_nothing_back_costs_no_launch(upgrade):
    before = 'if not os.path.exists("out"): os.makedirs("out")'
    printed = upgrade(before, SAVE.replace("model.pt", "out/model.pt"))
    assert " again" not in printed


@pytest.mark.slow
def test_a_program_that_takes_only_its_own_weights_raises_no_alarm(upgrade):
    before = "model.bias.data += 1e-7 * NEW"
    check = 'assert torch.equal(torch.load("model.pt")["bias"], model.bias)'
    assert "takes only files of the same run" in as_one_line(upgrade(before, SAVE + check))
