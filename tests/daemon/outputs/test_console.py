import asyncio
import errno
import io
import json
import logging
import os
import threading
from dataclasses import replace

import pytest

from earmark.daemon.outputs.console import ConsoleOutput
from earmark.daemon.runtime.lifecycle import FatalServiceError
from earmark.engine.events import Moved, Started, Stopped, Stream, Streams
from tests.support.event_bus import publish_started, run_in_background
from tests.support.servers import wait_until

SPEECH_STREAMS = Streams(1, (Stream("speech-1", "speech", -30.2, 199.6),))


class BlockingStream(io.StringIO):
    def __init__(self):
        super().__init__()
        self.write_started = threading.Event()
        self.unblocked = threading.Event()

    def write(self, text):
        self.write_started.set()
        self.unblocked.wait()
        return super().write(text)


class FailingStream(io.StringIO):
    def __init__(self, error_number):
        super().__init__()
        self.error_number = error_number

    def write(self, text):
        if self.error_number:
            raise OSError(self.error_number, os.strerror(self.error_number))
        return super().write(text)


async def test_console_prints_one_text_line_per_event_after_earlier_output(room, track, tmp_path):
    events = [
        Started(2, track, 5, speed=1, pitch=1, confidence=1),
        Moved(3, replace(track, title="a\n\x1b"), 70, speed=1, pitch=1, confidence=1),
        replace(SPEECH_STREAMS, at=4),
        Streams(5, ()),
        Stopped(3700, track, position=80, heard=65),
    ]

    with (tmp_path / "output").open("w", encoding="utf-8") as stream:
        stream.write("buffered\n")
        async with run_in_background(ConsoleOutput(room, json_output=False, is_live=False, stream=stream)):
            for event in events:
                room.state.publish_event(event)

    assert (tmp_path / "output").read_text(encoding="utf-8").splitlines() == [
        "buffered",
        "    0:02  playing  Tester - Straße (Fixtures), at 0:05 of 3:20",
        "    0:03  jumped   Tester - a\ufffd\ufffd (Fixtures), at 1:10 of 3:20",
        "    0:04  hearing  speech from 200° at -30 dB",
        "    0:05  hearing  nothing",
        " 1:01:40  stopped  Tester - Straße (Fixtures), heard for 1:05",
    ]


@pytest.mark.parametrize(("json_output", "expected_line_count"), [(False, 0), (True, 1)])
async def test_live_console_omits_streams_events_from_text_log(room, json_output, expected_line_count):
    stream = io.StringIO()

    async with run_in_background(ConsoleOutput(room, json_output=json_output, is_live=True, stream=stream)):
        room.state.publish_event(SPEECH_STREAMS)

    assert len(stream.getvalue().splitlines()) == expected_line_count


@pytest.mark.parametrize(("is_live", "expected_positions"), [(True, [0, 3, 4]), (False, [0, 1, 2, 3, 4])])
async def test_stalled_reader_does_not_block_loop_and_loses_lines_only_when_live(
    room, track, is_live, expected_positions
):
    stream = BlockingStream()
    console = ConsoleOutput(room, json_output=True, is_live=is_live, stream=stream, max_pending_line_count=2)

    async with run_in_background(console):
        publish_started(room, track, position_s=0)
        await wait_until(stream.write_started.is_set)
        drain_task = asyncio.create_task(console.wait_until_drained())
        for position_s in range(1, 5):
            publish_started(room, track, position_s=position_s)
        await asyncio.sleep(0)
        was_drained = drain_task.done()
        had_warning = bool(room.health.current.warnings)
        stream.unblocked.set()
        await drain_task
        lines = stream.getvalue().splitlines()

    assert not was_drained
    assert had_warning == is_live
    assert [json.loads(line)["position"] for line in lines] == expected_positions


async def test_live_console_warns_while_disk_is_full(room, track):
    stream = FailingStream(errno.ENOSPC)
    console = ConsoleOutput(room, json_output=False, is_live=True, stream=stream)

    async with run_in_background(console):
        publish_started(room, track)
        await console.wait_until_drained()
        assert room.health.current.warnings == ("Cannot print events: No space left on device.",)
        stream.error_number = None
        publish_started(room, track)

    assert room.health.current.warnings == ()


@pytest.mark.parametrize(("is_live", "error_number"), [(True, errno.EPIPE), (False, errno.ENOSPC)])
async def test_console_error_is_fatal_for_closed_pipe_or_recording(room, track, is_live, error_number):
    console = ConsoleOutput(room, json_output=False, is_live=is_live, stream=FailingStream(error_number))
    publish_started(room, track)

    with pytest.raises(FatalServiceError) as raised:
        await console.run(asyncio.Event())
    assert raised.value.cause.errno == error_number


def test_console_logs_microphone_changes_once_and_overruns_at_powers_of_two(room, caplog):
    caplog.set_level(logging.INFO)
    ConsoleOutput(room, json_output=False, is_live=True)

    room.health.update_fields(microphone_state="listening")
    for overrun_count in range(1, 10):
        room.health.update_fields(overrun_count=overrun_count)

    assert caplog.text.count("Listening in kitchen") == 1
    assert [record.args[-1] for record in caplog.records if "overruns" in record.msg] == [1, 2, 4, 8]
