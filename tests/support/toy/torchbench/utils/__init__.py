TORCH_DEPS = ["torch", "torchaudio"]
