"""Frames from another machine's tape."""

from graphtape.store.store import Store
from graphtape.tape.frames import HEADER, read_frames
from support.graphs import chat
from support.models import Scripted
from support.stored import last


def frames_of_a_chat(directory):
    chat(Scripted()).invoke({"messages": ["a long question " * 20]})
    [tape] = directory.glob("tapes/*.tape")
    return [frame for frame, _ in read_frames(tape.read_bytes(), len(HEADER), finished=True)]


def test_frames_sent_again_in_other_pieces_count_once(instrumented, directory, tmp_path):
    frames = frames_of_a_chat(directory)
    server = Store(tmp_path / "server")
    for piece in (frames[:3], frames[:5], frames[4:], frames):
        assert server.receive("w", piece) == set()

    assert server.run("last").to_dict() == last()


def test_a_run_stays_running_until_its_writer_is_said_to_be_gone(instrumented, directory, tmp_path):
    frames = frames_of_a_chat(directory)
    server = Store(tmp_path / "server")
    server.receive("w", frames[:-1])
    server.catch_up()
    assert server.run("last").status == "running"

    server.receive("w", [], gone=True)
    assert server.run("last").status == "crashed"


def test_missing_values_are_reported(instrumented, directory, tmp_path):
    frames = frames_of_a_chat(directory)
    for frame in frames:
        frame.values = {}

    assert Store(tmp_path / "server").receive("w", frames) == {frames[0].run}
