import pytest

from earmark.config.microphone_arrays import load_microphone_arrays
from earmark.daemon.inputs.device_selection import ArrayProfile, InputDevice, select_channels, select_device
from earmark.daemon.state.device import DeviceError, DeviceErrorCode

RESPEAKER = "ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:2,0)"
ARRAYS = [
    ArrayProfile(array.name, array.device_name_substring, array.channels, array.geometry)
    for array in load_microphone_arrays()
]


def create_devices(*names, channel_count=8, default_index=None):
    return [
        InputDevice(index, name, channel_count, is_default=index == default_index) for index, name in enumerate(names)
    ]


@pytest.mark.parametrize(
    ("name", "channel_count", "expected_channels", "has_geometry"),
    [
        (RESPEAKER, 6, (1, 2, 3, 4), True),
        (RESPEAKER, 1, (0,), False),
        ("reSpeaker XVF3800 4-Mic Array: USB Audio (hw:2,0)", 6, (2, 3, 4, 5), True),
        ("reSpeaker Flex XVF3800 C16K6Ch: USB Audio (hw:2,0)", 6, (2, 3, 4, 5), True),
        ("reSpeaker Flex XVF3800 L16K6Ch: USB Audio (hw:2,0)", 6, (2, 3, 4, 5), False),
        ("ReSpeaker Lite: USB Audio (hw:2,0)", 2, (0,), False),
        ("seeed-8mic-voicecard: - (hw:1,0)", 8, (0, 1, 2, 3, 4, 5), False),
        ("seeed2micvoicec: 1f000a4000.i2s-tlv320aic3x-hifi tlv320aic3x-hifi-0 (hw:2,0)", 2, (0, 1), False),
        ("seeed-4mic-voicecard: - (hw:1,0)", 4, (0, 1, 2, 3), False),
        ("seeed-2mic-voicecard: - (hw:1,0)", 2, (0, 1), False),
        ("USB Camera-B4.09.24.1: Audio (hw:1,0)", 4, (0, 1, 2, 3), False),
        ("micArray RAW SPK: USB Audio (hw:1,0)", 8, (0, 1, 2, 3, 4, 5, 6), True),
    ],
)
def test_known_array_is_selected_by_default_with_its_raw_channels(name, channel_count, expected_channels, has_geometry):
    devices = create_devices("Webcam (hw:0,0)", "default", name, channel_count=channel_count, default_index=1)

    device = select_device(devices, None, ARRAYS)
    layout = select_channels(device, [], ARRAYS)

    assert (device.name, layout.channels, layout.lacks_raw_channels) == (name, expected_channels, channel_count == 1)
    assert len(layout.geometry or ()) == has_geometry * len(expected_channels)


@pytest.mark.parametrize(
    ("name", "expected_position"),
    [
        ("reSpeaker XVF3800 4-Mic Array: USB Audio", (0.033, -0.033, 0)),
        ("reSpeaker Flex XVF3800 C16K6Ch: USB Audio", (0.022, -0.022, 0)),
    ],
)
def test_products_with_the_same_chip_have_their_own_geometry(name, expected_position):
    (device,) = create_devices(name, channel_count=6)

    assert select_channels(device, [], ARRAYS).geometry[0] == expected_position


def test_select_channels_orders_the_geometry_by_the_requested_channels():
    (device,) = create_devices(RESPEAKER, channel_count=6)

    assert select_channels(device, [3, 1], ARRAYS).geometry == ((0.032, 0, 0), (-0.032, 0, 0))
    assert select_channels(device, [0, 1], ARRAYS).geometry is None


def test_select_channels_rejects_a_missing_channel():
    (device,) = create_devices(RESPEAKER, channel_count=6)

    with pytest.raises(DeviceError, match="only channels 0 to 5") as raised:
        select_channels(device, [6], ARRAYS)

    assert raised.value.code == DeviceErrorCode.INVALID_CHANNELS


@pytest.mark.parametrize(("channel_count", "expected_channels"), [(1, (0,)), (3, (0, 1, 2)), (32, (0, 1))])
def test_select_channels_uses_all_hardware_channels_but_two_virtual_ones(channel_count, expected_channels):
    (device,) = create_devices("unknown", channel_count=channel_count)

    assert select_channels(device, [], ARRAYS).channels == expected_channels


@pytest.mark.parametrize(
    ("requested_name", "expected_index"), [(None, 2), ("default", 3), ("WEBCAM", 2), ("sysdef", 0)]
)
def test_select_device_matches_the_name_or_prefers_hardware(requested_name, expected_index):
    devices = create_devices("sysdefault", "pulse", "Webcam (hw:0,0)", "default")

    assert select_device(devices, requested_name, []).device_index == expected_index


def test_select_device_lists_the_inputs_if_none_matches():
    with pytest.raises(DeviceError, match="contains 'usb'; the inputs are: 'pulse'") as raised:
        select_device(create_devices("pulse"), "usb", [])

    assert raised.value.code == DeviceErrorCode.NOT_FOUND
