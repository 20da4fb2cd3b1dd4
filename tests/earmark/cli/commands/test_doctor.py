def test_doctor_reports_missing_microphone_and_empty_library(earmark):
    result = earmark("doctor", "--device", "no such thing", "--json")

    assert result.exit_status == 1
    assert [diagnostic["check"] for diagnostic in result.json_objects if diagnostic["fix"]] == ["microphone", "library"]
