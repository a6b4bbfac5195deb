import os
import pty
import subprocess
from pathlib import Path

from support.cli import COMMAND, torchmatrix, write

LOOK = """
    import socket, sys, torch
    open("written.txt", "w").write(open("data.txt").read())
    print("interfaces:", [name for _, name in socket.if_nameindex() if name.startswith("e")])
    print(sys.stdin.read().upper(), sys.argv[1:])
    sys.exit(7)
    """


def test_a_command_has_the_project_and_its_own_streams_and_changes_nothing(real, engine):
    write("matrix.yaml", f"builds: {{a: {{{real}}}}}")
    write("look.py", LOOK)
    write("data.txt", "")
    words = "run", "a", f"--engine={engine}", "--", "python", "look.py", "--out", "two words"
    done = subprocess.run([*COMMAND, *words], input="piped", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "interfaces: []\nPIPED ['--out', 'two words']\n")
    assert "It wrote written.txt, which is thrown away." in done.stderr
    assert not Path("written.txt").exists()


def test_without_a_command_it_opens_a_shell_on_the_terminal(real, engine):
    write("matrix.yaml", f"builds: {{a: {{{real}}}}}")
    write("data.txt", "from the project")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen([*COMMAND, "run", "a", f"--engine={engine}"], **streams)
    os.write(ours, b"test -t 0 && cat data.txt; exit 5\n")
    assert shell.wait(120) == 5
    assert b"from the project" in os.read(ours, 1 << 16)


def test_a_program_that_the_build_lacks_is_named(quick):
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}")
    assert "cannot run absent-tool" in torchmatrix("run", "a", "--", "absent-tool", status=127)
