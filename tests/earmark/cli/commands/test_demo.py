import re


def test_demo_recognizes_and_separates_without_user_library(earmark, tmp_path):
    result = earmark("demo", "--out", tmp_path / "audio")

    assert result.exit_status == 0
    assert result.stdout.count("playing") == 4
    assert re.search(r"music from \d+° .* speech from \d+°", result.stdout)
    input_sdr_db, blind_sdr_db, informed_sdr_db = map(int, re.findall(r"([+-]\d+) dB [ow]", result.stderr))
    assert input_sdr_db + 5 < blind_sdr_db < informed_sdr_db
    assert len(list((tmp_path / "audio").glob("*.wav"))) == 5
    assert not (tmp_path / "xdg").exists()
