"""The built-in workloads, inside real PyTorch."""

import json
import subprocess

from support.cli import ROOT, bench, write


def inside(python, code):
    script = f"import json\n{code}\nprint(json.dumps(result))"
    return json.loads(subprocess.check_output([python, "-B", "-c", script], cwd=ROOT))


def test_parameter_counts_are_the_published_ones(interpreters):
    code = """
from harness.workloads import ae1d, ae2d, alexnet, crnn, discriminator, mnist, resnet
nets = [alexnet.net(), mnist.net(), crnn.Crnn(), ae1d.net(), discriminator.net(256, 1),
        discriminator.net(64), ae2d.net(), resnet.net()]
result = [sum(p.numel() for p in net.parameters()) for net in nets]
"""
    assert inside(interpreters["openblas"], code) == [
        *(23_272_266, 1_199_882, 8_331_301, 67_993, 15_361_792, 6_973_184, 22_294_144, 11_689_512)
    ]


def test_crnn_gives_26_steps_and_decodes_greedily(interpreters):
    code = """
import torch
from harness.workloads.crnn import ALPHABET, Crnn, decode
word = decode([ALPHABET.index(letter) for letter in "a-----v--a-i-l-a-bb-l-e---"])
result = [word, list(Crnn()(torch.zeros(1, 1, 32, 100)).shape)]
"""
    assert inside(interpreters["openblas"], code) == ["available", [26, 1, 37]]


def test_weights_and_inputs_are_bit_identical_across_builds(interpreters):
    code = """
import zlib
from harness.results.arrays import raw_bytes
from harness.workloads import discriminator, mnist, seeded
model, x = discriminator.NET.initial(2, "all", 64)
tensors = [*model.parameters(), x, *seeded.Seeded().fill(mnist.net()).parameters()]
result = [zlib.crc32(raw_bytes(tensor.detach())) for tensor in tensors]
"""
    assert inside(interpreters["mkl"], code) == inside(interpreters["openblas"], code)


def test_options_reach_the_model_and_what_cannot_be_done_is_skipped(interpreters):
    write(
        "model.py",
        """
        import torch

        def setup(device, prepare):
            model = prepare(torch.nn.Conv2d(2, 2, 1))
            def step():
                y = model(torch.ones(1, 2, 3, 3))
                last = y.is_contiguous(memory_format=torch.channels_last)
                raise ValueError(y.dtype, last, y.requires_grad, torch.get_num_threads())
            return step
        """,
    )
    write("plain.py", "def setup(device): return int")
    write(
        "matrix.yaml",
        f"""
        builds: {{a: {{source: existing, python: '{interpreters["openblas"]}'}}}}
        workloads:
          - {{file: model.py, dtype: float64, channels_last: true, grad: off, threads: 1}}
          - {{file: model.py, autocast: bfloat16, threads: 2}}
          - {{file: plain.py, dtype: bfloat16}}
          - {{name: ae1d, grad: inference}}
        """,
    )
    result = bench(status=1)
    outcomes = [(c["outcome"]["kind"], c["outcome"]["reason"]) for c in result.comparison["cells"]]
    assert outcomes == [
        ("error", "ValueError: (torch.float64, True, False, 1)"),
        ("error", "ValueError: (torch.bfloat16, False, True, 2)"),
        ("skipped", "dtype=bfloat16 needs a setup that calls model = prepare(model)"),
        ("skipped", "training needs autograd"),
    ]
