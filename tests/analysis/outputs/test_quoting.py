"""What is quoted of two results that differ."""

import pytest

from support.texts import packed
from torchmatrix.analysis.outputs.difference import BuildFacts
from torchmatrix.analysis.outputs.programs import Program, ProgramComparer
from torchmatrix.analysis.outputs.quoting import differing_parts
from torchmatrix.analysis.outputs.values import deviation
from torchmatrix.analysis.outputs.wording import described
from torchmatrix.model.masking import mask_secrets
from torchmatrix.model.protocol import Content, Leaf, Printed, Results, WrittenFile

NAMES = "b", "a"
CONTENTS = {}  # by digest
HIDDEN = "in both b and a, but the hidden part differs"


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        ("tracker Zx81madeUp accuracy # done", "…accuracy #…"),
        ("tracker Zx81madeUp #", "…#"),
        ("tracker madeUpLogin #", "…#"),
        ("Zx81madeUp77,#,Zx81madeUp", "…#…"),
        ("user: horse accuracy #", "…accuracy #"),
        ("{'login': 'horse', 'valAcc': #, 'lr': 1}", "…'valAcc': #…"),
        ("Namespace(login='horse', top1=#, lr=1)", "…top1=#…"),
        ("epoch 3, val loss #, login horse", "…val loss #…"),
        ("login horse, scores: [0.5, #, 0.5] ok", "…scores: [0.5, #, 0.5]…"),
        ("eval/acc@1 #% of horse", "eval/acc@1 #%…"),
        ("x " * 5000 + "; f1 #" + " y" * 5000, "…f1 #…"),
    ],
    ids=lambda text: text[:30],
)
def test_only_the_part_that_differs_is_quoted_with_its_label(line, quoted):
    parts = differing_parts(line.replace("#", "0.25"), line.replace("#", "0.75"))
    assert parts == (quoted.replace("#", "0.25"), quoted.replace("#", "0.75"))


def test_a_timestamp_is_passed_over_unless_the_texts_must_be_exact():
    lines = "at 09:00:01, label cat", "at 09:00:12, label dog"
    assert differing_parts(*lines) == ("…label cat", "…label dog")
    assert differing_parts(*lines, is_exact=True) == ("at 09:00:01…", "at 09:00:12…")


def test_what_lies_between_two_differences_is_not_quoted():
    parts = differing_parts("state: very bad, as horse, n: 1", "state: good, as horse, n: 2")
    assert parts == ("state: very bad…", "state: good…")


def test_a_long_word_is_quoted_where_it_differs():
    ours, theirs = differing_parts("a" * 500 + "b" * 500, "a" * 1000)
    assert "ab" in ours and "b" not in theirs and len(ours) < 130


def descriptions(ours, theirs):
    programs = Program(ours, True), Program(theirs, True)
    found = ProgramComparer(CONTENTS).differences(*programs, BuildFacts(NAMES))
    described = [each.describe(mask_secrets) for each in found.values()]
    assert not [name for name, _ in described if "horse" in name or "madeUp" in name]
    return [text for _, text in described if text]


def printing(*lines):
    return Results(1, [], printed=Printed(packed(f"1\t\t{line}\n" for line in lines)))


def saving(name, **content):
    CONTENTS[repr(content)] = Content(**content)
    return Results(1, [], files=(WrittenFile(name, repr(content)),))


@pytest.mark.parametrize("values", [("horse", "mouse"), ("horse17", "horse18")])
def test_lines_that_differ_only_in_a_secret_still_differ(values):
    ours, theirs = (printing(f"as me, api_key={value} lr=1") for value in values)
    assert descriptions(ours, theirs) == [f'it prints "…api_key=***…" {HIDDEN}']
    assert descriptions(ours, ours) == []


def test_a_saved_value_is_masked_by_its_key_path():
    ours = saving("c.pt", values={"[db][password]": "horse", "[max_tokens]": 64})
    theirs = saving("c.pt", values={"[db][password]": "mouse", "[max_tokens]": 32})
    assert descriptions(ours, theirs) == [
        f'c.pt[db][password] is "***" {HIDDEN}',
        'c.pt[max_tokens] is "64" in b and "32" in a',
    ]


@pytest.mark.parametrize(
    ("start", "line", "quoted"),
    [
        ("run,api_key,score", "last,Zx81madeUp,0.5", "last,***,0.5"),
        ("lr: 1\npassword: >", "  Zx81madeUp", "***"),
        ("token=Zx81madeUp", "as Zx81madeUp", "as ***"),
    ],
)
def test_a_secret_is_masked_where_its_key_is_on_another_line(start, line, quoted):
    ours, theirs = (saving("log", texts={"": packed([x])}) for x in (f"{start}\n{line}", start))
    assert descriptions(ours, theirs) == [f'log has "{quoted}" only in b']


@pytest.mark.parametrize(
    ("name", "text", "description"),
    [
        ("output['api_key']", "#", f"output['api_key'] is '***' {HIDDEN}"),
        (
            "output",
            "as Zx81madeUp, label: #",
            "output is '…label: cat' in b and '…label: dog' in a",
        ),
    ],
)
def test_a_text_that_a_step_returns_is_quoted_in_the_same_way(name, text, description):
    texts = (text.replace("#", word) for word in ("cat", "dog"))
    ours, theirs = (Leaf(name, "output", "str", "uint8", (len(t),), (t,)) for t in texts)
    assert described(deviation(ours, theirs, str.encode), NAMES) == description
