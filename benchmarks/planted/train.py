"""A small training with harmless traits of real programs, and with a fault in newer releases.

Usage: train.py FAULT [TRAIT...]. benchmarks/faults.py lists them. Each fault is planted in the
result that the traits touch, such as the metric on the line that has a uuid.
"""

import atexit
import datetime
import gzip
import json
import logging
import os
import random
import resource
import subprocess
import sys
import threading
import time
import uuid
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

IS_NEW = not torch.__version__.startswith("2.5.")
FAULT = sys.argv[1] if IS_NEW else "none"
TRAITS = set(sys.argv[2:])
CLASSES, TRAINING, ALL = 4, 960, 1560
STARTED = time.time()


class Points(Dataset):
    def __init__(self, inputs, labels):
        self.inputs, self.labels = inputs, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        point = self.inputs[index]
        if "loader-workers" in TRAITS:
            point = point * random.uniform(0.9, 1.1) + float(np.random.normal(0, 0.05))
        if "random-operators" in TRAITS:
            point = point.index_fill(0, torch.randint(len(point), (1,)), 0)
        return point, self.labels[index]


def make_model():
    rate = 0.2 if "dropout" in TRAITS else 0
    layers = nn.Linear(16, 64, bias=False), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(rate)
    for _ in range(2 if "chaos" in TRAITS else 0):
        layers += nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(64, CLASSES))
    if "chaos" in TRAITS and IS_NEW:  # The last digits change, as they would with a new kernel.
        model[0].weight.data += 3e-7 * model[0].weight.data.flip(0)
    if "random-operators" in TRAITS:
        nn.init.trunc_normal_(model[0].weight, std=0.2)
    return model


def make_loader(inputs, labels, rank, ranks):
    rows = torch.arange(rank, TRAINING, ranks)
    if "unseeded-shuffle" in TRAITS:
        rows = rows[np.random.default_rng().permutation(len(rows))]
    points, sampler = Points(inputs[rows], labels[rows]), None
    if "random-operators" in TRAITS:
        sampler = torch.utils.data.WeightedRandomSampler(torch.ones(len(rows)), len(rows), False)
    workers = 2 if "loader-workers" in TRAITS else 0
    batch = 16 if "chaos" in TRAITS else 48
    return DataLoader(points, batch, shuffle=not sampler, sampler=sampler, num_workers=workers)


def train(model, loader, held_out):
    if "chaos" in TRAITS:
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
    epochs = 30 if "early-stopping" in TRAITS else 12 if "chaos" in TRAITS else 5
    best = float("inf")
    for epoch in range(epochs):
        model.train(not (FAULT == "eval-mode" and epoch > 0))
        if FAULT == "dead-learning-rate" and epoch == 1:
            optimizer.param_groups[0]["lr"] = 0
        for points, labels in loader:
            loss = nn.functional.cross_entropy(model(points), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            error = nn.functional.cross_entropy(model.eval()(held_out[0]), held_out[1]).item()
        say(f"epoch {epoch} validation loss {error:.4f}")
        if "early-stopping" in TRAITS and error > 0.97 * best:
            break
        best = min(best, error)


def say(line):
    if "uuid-in-lines" in TRAITS:
        line = f"run {uuid.uuid4()}: {line}"
    if "times-in-lines" in TRAITS:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        line = f"{datetime.datetime.now():%H.%M.%S} {line} {time.time() - STARTED:.2f} rss {peak}"
    if "versions-in-lines" in TRAITS:
        line = f"torch {torch.__version__} in {sys.prefix}/bin, process {os.getpid()}: {line}"
    if "logging" in TRAITS:
        logging.getLogger("train").info(line)
    elif "loguru" in TRAITS:
        __import__("loguru").logger.info(line)
    elif "child-process" in TRAITS:
        subprocess.run(["echo", line], check=True)
    else:
        print(line)


def output_folder():
    folder = Path("out")
    if "uuid-folder" in TRAITS:
        folder /= uuid.uuid4().hex[:8]
    if "timestamp-folder" in TRAITS:
        folder /= f"{time.strftime('%b%d_%H-%M-%S')}_{os.getpid()}"
    if "hidden-folder" in TRAITS:
        folder /= ".results"
    folder.mkdir(parents=True)
    return folder


def save_table(path, rows):
    text = "".join(f"{number},{row}\n" for number, row in enumerate(rows))
    if "large-files" in TRAITS:  # The rows follow 20 MB of others.
        text = f"0,{'filler ' * 140}\n" * 20_000 + text
    if "compressed-files" in TRAITS:
        path = path.with_suffix(".csv.gz")
        path.write_bytes(gzip.compress(text.encode()))
    elif "zip-archives" in TRAITS:
        path = path.with_suffix(".zip")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("table.csv", text)
    else:
        path.write_text(text)
    return path


def report(model, held_out):
    with torch.no_grad():
        scores = model.eval()(held_out[0]).softmax(1)
    labels = scores.argmax(1)
    accuracy = (labels == held_out[1]).float().mean().item()
    say(f"test accuracy {accuracy * (0.6 if FAULT == 'wrong-metric' else 1):.4f}")
    folder = output_folder()
    for number in range(300 if "many-files" in TRAITS else 0):
        np.save(folder / f"input-{number}.npy", held_out[0][number].numpy())
    labels = (labels + 1) % CLASSES if FAULT == "wrong-labels" else labels
    table = save_table(folder / "labels.csv", labels.tolist())
    scores = scores[:, 0] * (1.03 if FAULT == "3%-too-large" else 1)
    scores = scores.flip(0) if FAULT == "other-order" else scores
    save_table(folder / "scores.csv", [f"{score:.6f}" for score in scores])
    metrics = {"accuracy": None if FAULT == "lost-value" else accuracy, "classes": CLASSES}
    (folder / "metrics.json").write_text(json.dumps(metrics))
    weights = {name: x * (FAULT != "zeroed-weights") for name, x in model.state_dict().items()}
    torch.save(weights, folder / "model.pt")
    if FAULT == "cut-file":
        os.truncate(table, table.stat().st_size - 300)
    if FAULT == "missing-file":
        table.unlink()


def main(rank=0, ranks=1):
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    torch.manual_seed(0)
    inputs = torch.randn(ALL, 16)
    labels = (inputs @ torch.randn(16, CLASSES) + inputs[:, :CLASSES].square()).argmax(1)
    if "seed-from-clock" in TRAITS:
        torch.manual_seed(time.time_ns() % 2**31)
    model = trained = make_model()
    if ranks > 1:
        address = "tcp://127.0.0.1:29517"
        torch.distributed.init_process_group("gloo", address, rank=rank, world_size=ranks)
        trained = nn.parallel.DistributedDataParallel(model)
    held_out = inputs[TRAINING:], labels[TRAINING:]
    train(trained, make_loader(inputs, labels, rank, ranks), held_out)
    if ranks > 1:
        torch.distributed.destroy_process_group()
    if "at-exit" in TRAITS:
        atexit.register(report, model, held_out)
    elif "thread" in TRAITS:
        threading.Thread(target=report, args=(model, held_out)).start()
    elif rank == 0:
        report(model, held_out)


if __name__ == "__main__":
    if "two-ranks" in TRAITS:
        torch.multiprocessing.spawn(main, (2,), nprocs=2)
    else:
        main()
