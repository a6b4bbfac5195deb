import fcntl
import os

from torchmatrix.system import locks


def test_the_hosts_lock_is_taken_on_a_file_open_for_writing_as_nfs_needs(tmp_path, monkeypatch):
    modes = []
    monkeypatch.setattr(locks, "_HOST_LOCK", tmp_path / "lock")
    monkeypatch.setattr(
        fcntl, "flock", lambda file, _: modes.append(fcntl.fcntl(file, fcntl.F_GETFL))
    )
    with locks.timing():
        assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR]
    assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o666  # for the host's other users
