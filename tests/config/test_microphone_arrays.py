from earmark.config.microphone_arrays import load_microphone_arrays


def test_array_geometry_has_one_position_per_channel():
    arrays_with_geometry = [array for array in load_microphone_arrays() if array.geometry]

    assert arrays_with_geometry
    for array in arrays_with_geometry:
        assert len(array.geometry) == len(array.channels), array.name
