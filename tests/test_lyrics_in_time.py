"""The delay between a line's audio at the microphone and its display."""

import pytest

from benchmarks.end_to_end import measure_lyric_delays, start_deployment


@pytest.mark.slow
async def test_lyric_lines_on_page_and_mqtt_are_synchronized_with_the_microphone():
    async with start_deployment() as deployment:
        page = await deployment.browser.new_page()
        page_delays_s, mqtt_delays_s = await measure_lyric_delays(deployment, page, duration_s=30)

    for delays_s in (page_delays_s, mqtt_delays_s):
        assert len(delays_s) >= 4
        assert abs(delays_s).max() < 0.2
