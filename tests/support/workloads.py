"""Workloads and builds that several tests use."""

CONV = """
    import torch

    def setup(device, prepare):
        layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)]
        model, x = prepare(torch.nn.Sequential(*layers).eval()), torch.rand(SHAPE)
        return torch.no_grad()(lambda: model(x))
    """
LARGE = CONV.replace("SHAPE", "16, 3, 144, 144")  # its tensors are above glibc's mmap threshold
CONDA = "source: conda, torch: 2.3.1"
