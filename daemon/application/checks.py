"""The checks that precede a start or a reload, and the broker, whose TLS settings only loading them can check."""

import ssl

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.config.validation import get_broker_credentials, validate_broker_settings, validate_settings
from earmark.daemon.outputs.mqtt.connection import Broker


def check_settings(settings: Settings) -> None:
    """Raise `SettingsError` if the settings contradict each other, or `ca_file` cannot be loaded."""
    validate_settings(settings)
    create_broker(settings)


def create_broker(settings: Settings) -> Broker | None:
    """Return the broker of `settings`, if one is set.

    Raises:
        SettingsError: Its settings are inconsistent, or `ca_file` cannot be loaded.
    """
    url = settings.broker
    if url is None:
        return None
    validate_broker_settings(settings)
    username, password = get_broker_credentials(settings)
    try:
        tls_context = ssl.create_default_context(cafile=settings.ca_file) if url.uses_tls else None
    except OSError as error:
        raise SettingsError(f"ca_file: {settings.ca_file}: {error.strerror}") from error
    return Broker(url.host, url.port, username, password, tls_context)
