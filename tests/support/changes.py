"""Real changes between PyTorch's releases, as workloads."""

from support.cli import write

ELU = """
    import torch

    def setup(device, mixed=True):
        model, values = torch.nn.ELU(), torch.rand(256, 512).add(1).mul(-1e-8)
        if mixed:
            values[:, :256] = torch.rand(256, 256).mul(4)
        return lambda: model(values)
    """

ATTENTION = """
    import torch
    from torch.nn.functional import scaled_dot_product_attention as attention

    def setup(device, how):
        q, k, v = (torch.rand(64, 4, 16, 8) for _ in range(3))
        allowed = None
        if how == "bad_input":
            q[5] = float("nan")
        if how == "padded_row":
            allowed = torch.ones(16, 16, dtype=torch.bool)
            allowed[-1] = False
        if how == "merged":
            return lambda: attention(q, k, v).transpose(1, 2).view(64, 16, 32)
        return lambda: attention(q, k, v, attn_mask=allowed)
    """


def old_and_new(old, new, code, params="{}"):
    """Writes a matrix of two conda builds, and its one workload."""
    write("w.py", code)
    builds = f"old: {{source: conda, torch: {old}}}, new: {{source: conda, torch: {new}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {{file: w.py, params: {params}}}")
