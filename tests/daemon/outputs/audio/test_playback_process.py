from earmark.daemon.outputs.audio.playback_process import JitterBuffer

SAMPLE_RATE_HZ = 16000
BLOCK_BYTES = 512  # 16 ms
AUDIO_BLOCK = b"\1" * BLOCK_BYTES
SILENT_BLOCK = bytes(BLOCK_BYTES)
SURPLUS_BYTES = 16000  # 0.5 s


def stream_with_surplus(jitter_buffer):
    """Write and read at equal rates for 6.4 s after an initial surplus, and return the last block."""
    jitter_buffer.write_pcm(b"\1" * SURPLUS_BYTES)
    for _ in range(400):
        jitter_buffer.write_pcm(AUDIO_BLOCK)
        block = jitter_buffer.read_pcm(BLOCK_BYTES)
    return block


def test_jitter_buffer_plays_silence_on_underrun_and_while_refilling():
    jitter_buffer = JitterBuffer(SAMPLE_RATE_HZ, live=True)
    assert jitter_buffer.read_pcm(BLOCK_BYTES) == SILENT_BLOCK

    jitter_buffer.write_pcm(AUDIO_BLOCK + b"\1\1")
    blocks = [jitter_buffer.read_pcm(BLOCK_BYTES) for _ in range(4)]

    assert blocks == [SILENT_BLOCK, SILENT_BLOCK, AUDIO_BLOCK, b"\1\1" + SILENT_BLOCK[2:]]


def test_live_jitter_buffer_discards_surplus_latency():
    jitter_buffer = JitterBuffer(SAMPLE_RATE_HZ, live=True)
    jitter_buffer.read_pcm(BLOCK_BYTES)

    assert stream_with_surplus(jitter_buffer) == AUDIO_BLOCK
    assert jitter_buffer.size_bytes < SURPLUS_BYTES // 10


def test_jitter_buffer_for_recording_discards_nothing():
    jitter_buffer = JitterBuffer(SAMPLE_RATE_HZ, live=False)

    assert stream_with_surplus(jitter_buffer) == AUDIO_BLOCK
    assert jitter_buffer.size_bytes == SURPLUS_BYTES
