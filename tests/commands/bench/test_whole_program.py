"""Faults and costs that a program's first steps do not show. Builds a and b are one install."""

import re
from pathlib import Path

import pytest

from support.cli import Result, bench, torchmatrix, write

START = """
    import os, sys, time, torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset
    is_b, how = os.environ["SIDE"] == "b", sys.argv[1]
    def spin(seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end: pass
    """
LATE = """
    model, x = nn.Linear(16, 1), torch.rand(32, 16)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(80):
        loss = (model(x) - 1).square().mean()
        if is_b and step >= 50:
            loss = loss * {"nan": float("nan"), "stops": float("nan"), "off": 1.1}.get(how, 1)
        if how == "stops" and not loss.isfinite():
            print("loss is NaN, stopping")
            break
        optimizer.zero_grad(); loss.backward(); optimizer.step()
    print("done at", time.time(), torch.__version__, os.getcwd(), model)
    print(model(x).flatten().topk(3, largest=not (is_b and how == "prints")).indices.tolist())
    torch.save({"w": model.weight * (1.01 if is_b and how == "saves" else 1)}, "best.pt")
    open("labels.txt", "w").write("cat\\n" + ("dog" if is_b and how == "writes" else "cat"))
    open("blob.dat", "wb").write(b"\\0" + bytes([is_b and how == "hides"]))
    """
LATE_FAULTS = {
    "nan": ("nan", "the loss is NaN from step 51"),
    "stops": ("differs", 'after 50 steps in b, and .* in a; its last line is "'),
    "off": ("differs", "the loss at step 51 is "),
    "prints": ("differs", r'it prints "\[[\d, ]+\]" in b and "\['),
    "saves": ("differs", r"best.pt\[w\] differs by 0.99% of its norm"),
    "writes": ("differs", 'labels.txt has "dog" in b and "cat" in a'),
    "hides": ("not comparable", "blob.dat differs and cannot be read"),
    "fine": ("agree", "^$"),
}
EARLY = """
    class Encoder(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (1.5 if is_b and how in ("feeds", "within") else 1)

    class Odd(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        @staticmethod
        def backward(_, gradient):
            gradient = gradient.clone()
            gradient[0] *= -1 if is_b and how == "few" else 1
            return -gradient if is_b and how == "critic" else gradient

    encoder, head = Encoder(256, 256), nn.Linear(256, 1)
    slow, fast = (torch.optim.RMSprop(each.parameters(), 1e-4) for each in (encoder, head))
    images, bias = torch.arange(8 * 1024.0).sin().view(8, 1, 32, 32), head.weight.T
    while True:
        mode = "nearest" if is_b and how == "input" else "bilinear"
        x = nn.functional.interpolate(images, size=16, mode=mode).flatten(1)
        for _ in range(5):
            if how == "within":
                loss = nn.Sequential(encoder, head)(x).mean()
            else:
                with torch.no_grad():
                    features = encoder(x)
                loss = head(features).mean() + Odd.apply(head.weight.T).sum() * (how == "few")
            fast.zero_grad(); loss.backward(); fast.step()
        slow.zero_grad(); head(Odd.apply(encoder(x))).mean().backward(); slow.step()
    """
EPOCHS = """
    data = DataLoader(TensorDataset(torch.rand(64_000, 8)), 8, shuffle=True)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(1000):
        seen = 0
        for x, in data:
            optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()
            seen += len(x)
        if how == "divides":
            1 / seen
    torch.save(model.state_dict(), "out/best.pt")
    assert not (is_b and how == "fails"), "cannot export"
    assert how != "counts" or seen == 64_000, "too few"
    """


def two_sides(keys, script, hows, more=""):
    write("s.py", START + script)
    builds = ", ".join(f"{side}: {{{keys}, env: {{SIDE: {side}}}}}" for side in "ab")
    workloads = ", ".join(f"{{loop: s.py {how}, name: {how}}}" for how in hows)
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: [{workloads}]\n{more}")


def with_full_run(budget, status=0):
    return bench("--rounds=1", budget=budget, status=status)


def said(result):
    return " ".join(result.printed.split())


@pytest.mark.slow_in_docker
def test_a_late_fault_is_found_in_the_loss_the_printed_results_or_the_files(real):
    two_sides(real, LATE, LATE_FAULTS)
    result = with_full_run(14)
    for how, (kind, reason) in LATE_FAULTS.items():
        found = result.cell("b", f"{how}[")["agreement"]
        assert (how, found["kind"]) == (how, kind)
        assert re.search(reason, found["reason"]), found["reason"]
    fine = result.cell("b", "fine[")["agreement"]
    assert fine["steps"] == 80
    assert {result["state"] for result in fine["results"]} == {"same"}
    assert result.cell("b", "off[")["agreement"]["parting"] == {"step": 51, "cause": "loss"}
    assert not Path("best.pt").exists()


@pytest.mark.slow
def test_the_first_steps_show_other_inputs_a_second_model_and_a_second_optimizer(real):
    faults = {
        "feeds": "already has other values",
        "within": "output['loss'] is",
        "input": "input[0] already has other values",
        "critic": "the gradient of Encoder.weight at step 6",
        "few": "the gradient of Linear.weight differs in 1 of 256 values",
    }
    two_sides(real, EARLY, [*faults, "fine"])
    result = bench()
    for how, words in faults.items():
        found = result.cell("b", f"{how}[")["agreement"]
        assert found["kind"] == "differs"
        assert words in found["reason"]
    assert result.cell("b", "fine[")["agreement"]["kind"] == "agree"


@pytest.mark.slow
def test_a_model_that_is_bound_once_takes_one_step_a_call(real):
    script = """
    class Slow(nn.Module):
        def forward(self, x):
            time.sleep(0.01)
            return x + 1

    model = Slow()
    for _ in range(10):
        forward = model.__call__
        for _ in range(8):
            forward(torch.ones(4))
    """
    two_sides(real, script, ["bound"])
    result = with_full_run(6)
    assert result.cell("b")["timing"]["seconds"] > 0.01
    assert "Identical in every build, to the program's end after 80 steps" in said(result)


@pytest.mark.slow
def test_the_updates_that_gradscaler_skips_are_healthy(quick):
    script = """
    model, x = nn.Linear(8, 1), torch.rand(32, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", 1.0 if how == "alone" and not is_b else 2.0**16)
    for _ in range(60):
        x = torch.rand(32, 8)
        with torch.autocast("cpu", torch.bfloat16 if is_b and how == "other" else torch.float16):
            loss = (model(x).float() - 40).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss * (2 if is_b and how == "wrong" else 1)).backward()
        scaler.step(optimizer); scaler.update()
    """
    two_sides(quick, script, ["fine", "alone", "wrong", "other"])
    result = with_full_run(8)
    alone = result.cell("b", "alone[")["agreement"]
    assert alone["kind"] == "agree", alone["reason"]
    assert "GradScaler skips an update in only one build" in alone["notes"][0]
    fine = result.cell("b", "fine[")["agreement"]
    assert (fine["kind"], fine["notes"], fine["figures"]["gradient_error"]) == ("agree", [], 0)
    assert result.cell("b", "wrong[")["agreement"]["kind"] == "differs"
    other = result.cell("b", "other[")["agreement"]["reason"]
    assert other == "the model runs in bfloat16 in b, and in float16 in a"


@pytest.mark.slow_in_docker
def test_a_shortened_run_reaches_the_end_and_keeps_nothing(real):
    Path("out").mkdir()
    two_sides(real, EPOCHS, ["fails", "divides", "counts"], "writable: [out]")
    result = with_full_run(3, status=1)
    failure = result.cell("b", "fails[")["outcome"]["reason"]
    assert re.fullmatch("AssertionError: cannot export .*, in the shortened run", failure)
    assert result.cell("b", "divides[")["coverage"][-1]["ending"] == "end"
    assert result.cell("b", "counts[")["outcome"] is None, "the baseline does not get through"
    printed = " ".join(torchmatrix("gate", "run", status=4).split())
    assert "with shortened loaders the baseline fails: AssertionError: too few" in printed
    assert not list(Path("out").iterdir())


@pytest.mark.slow
def test_an_evaluation_between_epochs_counts(real):
    script = """
    model, x = nn.Linear(8, 1), torch.rand(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for epoch in range(100):
        for step in range(600):
            optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()
            spin(0.004)
        spin(6 if is_b else 0.6)
    """
    two_sides(real, script, ["epochs"])
    result = bench(budget=40)
    found = result.compared("b")
    assert found["speedup"] == pytest.approx(3.2 / 8.6, rel=0.15)
    assert found["verdict"] == "unsure"
    torchmatrix("gate", "run", status=4)


@pytest.mark.slow
def test_inputs_that_grow_are_timed_to_the_end_and_more_time_gives_a_verdict(real):
    script = """
    model, x = nn.Linear(8, 8), torch.rand(8, 8)
    fixed, per_token = (0.002, 30e-6) if is_b else (0.004, 10e-6)
    for length in [32] * 450 + [512] * 300:
        model(x); spin(fixed + per_token * length)
    """
    two_sides(real, script, ["sorted"])
    result = bench(budget=30)
    assert result.comparison["answer"].startswith("a is ahead")
    assert result.compared("b")["speedup"] == pytest.approx(4.7 / 6.5, rel=0.1)
    advice = result.printed.rpartition("torchmatrix bench ")[2].splitlines()[0].split()
    result = Result("run", torchmatrix("bench", *advice))
    assert result.comparison["answer"].startswith("Use a. Avoid b")


@pytest.mark.slow
def test_memory_that_still_grows_is_told_from_a_leak_and_from_a_peak(real):
    code = """
        import itertools, time

        def setup(device, how):
            kept, calls = [], itertools.count(1)

            def step():
                call = next(calls)
                size = {"leak": 2e5, "cache": 2e8 / (call + 10), "peak": 9e7 * (call in (40, 80))}
                kept.append(b"x" * int(size[how]))
                time.sleep(0.005)

            return step
        """
    write("w.py", code)
    workload = "{file: w.py, params: {how: [leak, cache, peak]}}"
    write("matrix.yaml", f"builds: {{a: {{{real}}}}}\nworkloads: [{workload}]")
    result = with_full_run(90)
    assert result.cell("a", "leak")["timing"]["leak"] == pytest.approx(2e5, rel=0.2)
    assert "The memory of a is still growing on w[device=cpu,how=cache]" in said(result)
    assert not result.cell("a", "peak")["timing"]["is_growing"]


@pytest.mark.slow
def test_a_chaotic_training_on_two_libraries_raises_no_alarm(interpreters):
    script = """
    x = torch.randn(512, 32)
    y = (x[:, :10] + x[:, 10:20].sin()).argmax(1)
    layers = nn.Linear(32, 128), nn.BatchNorm1d(128), nn.ReLU()
    model = nn.Sequential(*layers, nn.Dropout(0.2 * (how == "dropout")), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(40):
        for a, b in DataLoader(TensorDataset(x[:400], y[:400]), 16, shuffle=True):
            if is_b:  # so that its masks are others on every CPU
                nn.functional.dropout(a, model[3].p)
            loss = nn.functional.cross_entropy(model.train()(a), b)
            loss = loss + (is_b and how == "wrong" and epoch > 20)
            optimizer.zero_grad(); loss.backward(); optimizer.step()
        right = (model.eval()(x[400:]).argmax(1) == y[400:]).sum().item()
        print(f"epoch {epoch}: loss {loss:.4f}, {right} right ({right / 112:.1%})")
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "best.pt")
    """
    two_sides("source: existing, python: PYTHON", script, ["plain", "dropout", "wrong"])
    text = Path("matrix.yaml").read_text()
    for python in interpreters.values():
        text = text.replace("PYTHON", f"'{python}'", 1)
    write("matrix.yaml", text)
    result = with_full_run(60)
    plain, dropout, wrong = (
        result.cell("b", how)["agreement"] for how in ("plain", "dropout", "wrong")
    )
    assert (plain["kind"], plain["steps"]) == ("agree", 1000), plain["reason"]
    assert dropout["kind"] == "agree", dropout["reason"]
    assert "could not be made common" in dropout["notes"][0]
    assert wrong["kind"] == "differs"
