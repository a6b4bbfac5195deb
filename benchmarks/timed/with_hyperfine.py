import os

from steps import setup

step = setup("cpu", os.environ["STEP"])
for _ in range(200):
    step()
