"""Runs commands as a user without privileges, also where the tests run as root."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.cli import COMMAND, ROOT

NOBODY = 65534
# In a mount namespace of its own, shows each closed folder as an open one, and then runs the rest.
OPENING = """
    set -e
    layers=$1; shift
    mount -t tmpfs tmpfs "$layers"
    while [ "$1" != -- ]; do
        layer=$(mktemp -d -p "$layers")
        mkdir -m 755 "$layer/upper" "$layer/work"
        mount -t overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" overlay "$1"
        shift
    done
    shift
    exec "$@"
    """
# A process under Landlock may mount nothing, as under Ubuntu's rule on user namespaces. The kernel
# stacks 16 of its rule sets at most, so after 16 there is no Landlock either.
WITHOUT = """
import os, sys
sys.path.insert(0, sys.argv[1])
from harness.isolation.landlock import allow_writes_only_under
for _ in range(int(sys.argv[2])):
    allow_writes_only_under(["/"])
os.execv(sys.argv[3], sys.argv[3:])
"""


class OrdinaryUser:
    """With a home of their own. They can read our Python and `installs`, even in root's home."""

    def __init__(self, folder, installs):
        self.home, self._layers = folder / "home", folder / "layers"
        self.home.mkdir()
        self._layers.mkdir()
        needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT, *installs)]
        above = {parent for path in needed for parent in path.parents}
        self._closed = sorted(path for path in above if not path.stat().st_mode & 0o001)

    def takes_over(self):
        """All that is in their home."""
        if os.getuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.home], check=True)

    def torchmatrix(self, *args, status=0, env=None):
        command = [*COMMAND, *map(str, args)]
        if os.getuid() == 0:
            groups = [NOBODY]
            with suppress(OSError):
                groups.append(Path("/var/run/docker.sock").stat().st_gid)
            ids = f"--reuid={NOBODY}", f"--regid={NOBODY}"
            command = [
                *("unshare", "--mount", "sh", "-c", OPENING, "sh", self._layers, *self._closed),
                *("--", "setpriv", *ids, f"--groups={','.join(map(str, groups))}", *command),
            ]
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "HF_"))}
        variables |= {"HOME": str(self.home), "USER": "nobody", **(env or {})}
        done = subprocess.run(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert done.returncode == status, done.stdout
        return done.stdout


@contextmanager
def ordinary_user(*installs):
    folder = Path(tempfile.mkdtemp())  # pytest's own folders are closed to other users
    folder.chmod(0o755)
    try:
        yield OrdinaryUser(folder, installs)
    finally:
        shutil.rmtree(folder)
