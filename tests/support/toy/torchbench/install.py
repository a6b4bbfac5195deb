import argparse
import subprocess
import sys
from importlib.metadata import version

from utils import TORCH_DEPS

parser = argparse.ArgumentParser()
parser.add_argument("models", nargs="*")
parser.add_argument("--torch", action="store_true")
for model in parser.parse_args().models:
    print([version(name) for name in TORCH_DEPS])  # even with --torch, as the real one does
    requirements = f"torchbenchmark/models/{model}/requirements.txt"
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-r", requirements])
