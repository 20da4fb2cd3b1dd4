from pathlib import Path

import pytest

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.config.validation import get_broker_credentials, validate_settings
from earmark.config.value_types import BrokerUrl, WebAddress


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"shards": True}, "no broker is set"),
        ({"listenbrainz_token": "token", "history": False}, "history, which is off"),
        ({"web": WebAddress("0.0.0.0")}, "needs a web_token"),
        ({"broker": BrokerUrl("mqtt://host"), "password": "secret"}, "username is not"),
        ({"broker": BrokerUrl("mqtt://host"), "ca_file": Path("ca.crt")}, "mqtts://"),
    ],
)
def test_validate_settings_rejects_contradictions(values, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        validate_settings(Settings(**values))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"web": WebAddress("off")},
        {"web": WebAddress("0.0.0.0"), "web_token": "0123456789abcdef"},
        {"broker": BrokerUrl("mqtts://me@host"), "password": "secret", "ca_file": Path("ca.crt"), "shards": True},
        {"password": "secret", "ca_file": Path("ca.crt")},  # unused without a broker, as in a replay
    ],
)
def test_validate_settings_accepts_consistent_values(values):
    validate_settings(Settings(**values))


def test_broker_url_credentials_take_precedence():
    settings = Settings(broker=BrokerUrl("mqtt://from-url@host"), username="from-setting", password="secret")

    assert get_broker_credentials(settings) == ("from-url", "secret")
