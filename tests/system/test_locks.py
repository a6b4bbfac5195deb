import fcntl
import os
import threading

from support.cli import wait_until
from torchmatrix.system import locks


def test_the_hosts_lock_is_taken_on_a_file_open_for_writing_as_nfs_needs(tmp_path, monkeypatch):
    modes = []
    monkeypatch.setenv("TORCHMATRIX_LOCKS", str(tmp_path))
    monkeypatch.setattr(
        fcntl, "flock", lambda file, _: modes.append(fcntl.fcntl(file, fcntl.F_GETFL))
    )
    with locks.timing():
        assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR] * 2  # and its ticket
    assert (
        tmp_path / "torchmatrix.lock"
    ).stat().st_mode & 0o777 == 0o666  # for the host's other users


def test_waiters_go_in_order_and_hear_for_whom_and_for_how_long(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHMATRIX_LOCKS", str(tmp_path))
    said, order = [], []
    monkeypatch.setattr("torchmatrix.system.console.say", said.append)

    def wait(number):
        with locks.timing(60) if number < 3 else locks.building():
            order.append(number)

    threads = [threading.Thread(target=wait, args=(number,)) for number in range(4)]
    with locks.timing(600):
        (tmp_path / "torchmatrix.queue/0-killed").write_text('["nobody", true, 1]')
        for count, thread in enumerate(threads, 1):
            thread.start()
            wait_until(lambda count=count: len(said) == count, 5)
    for thread in threads:
        thread.join()
    assert order == [0, 1, 2, 3]
    assert f"(process {os.getpid()}) is timing, with 1 more in line before us" in said[1]
    assert "About 11:00 to go" in said[1] or "About 10:5" in said[1]
    assert not any((tmp_path / "torchmatrix.queue").iterdir())
