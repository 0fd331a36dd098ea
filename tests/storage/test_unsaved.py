import os

from dayshape.records.readings import SlotDay, WeatherHour
from dayshape.storage.unsaved import CrashCopy, Unsaved


def waiting(wh, **state):
    change = SlotDay()
    change.measured_wh[7] = wh
    return Unsaved({(3, "grid/a"): change}, {0: WeatherHour(0, 4.5)}, state=state)


def test_the_newest_copy_returns_until_there_is_another_commit(tmp_path):
    copy = CrashCopy(tmp_path)
    copy.write(waiting(1, long=os.urandom(9000)), b"first")
    copy.write(waiting(2), b"first")
    copy.write(waiting(3), b"first")

    assert CrashCopy(tmp_path).read(b"first") == waiting(3)
    assert CrashCopy(tmp_path).read(b"second") == Unsaved()


def test_a_copy_in_memory_spares_the_disk_but_not_where_there_is_no_such_folder(
    tmp_path, monkeypatch
):
    memory, state_dir = tmp_path / "memory", tmp_path / "state"
    memory.mkdir()
    state_dir.mkdir()
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(memory))
    copy = CrashCopy(state_dir)

    copy.write(waiting(1), b"first", durable=False)
    assert CrashCopy(state_dir).read(b"first") == waiting(1)
    assert not any(state_dir.iterdir())

    copy.free_memory()
    memory.rmdir()
    copy.write(waiting(2), b"first", durable=False)
    assert CrashCopy(state_dir).read(b"first") == waiting(2)


def test_a_torn_copy_gives_way_to_the_one_before(tmp_path):
    copy = CrashCopy(tmp_path)
    copy.write(waiting(1), b"first")
    copy.write(waiting(2), b"first")
    torn = tmp_path / "unsaved.1"
    torn.write_bytes(torn.read_bytes()[:-3])

    assert CrashCopy(tmp_path).read(b"first") == waiting(1)
