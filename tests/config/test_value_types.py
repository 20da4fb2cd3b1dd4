import pytest

from earmark.config.value_types import BrokerUrl, Partition, WebAddress


def test_broker_url_parses_port_tls_and_credentials():
    url = BrokerUrl("MQTTS://me:p%40ss@[::1]")

    assert (url.host, url.port, url.uses_tls) == ("::1", 8883, True)
    assert (url.username, url.password) == ("me", "p@ss")


@pytest.mark.parametrize(
    "text", ["host", "http://host:80", "mqtt://", "mqtt://a..b", "mqtt://host:port", "mqtt://host/a", "mqtt://host?a"]
)
def test_broker_url_rejects_other_forms(text):
    with pytest.raises(ValueError, match="Expected mqtt://HOST:PORT"):
        BrokerUrl(text)


@pytest.mark.parametrize(
    ("text", "expected_host", "expected_port", "expected_loopback"),
    [
        ("localhost", "localhost", 8731, True),
        ("http://127.0.0.1:80/", "127.0.0.1", 80, True),
        ("[::1]:9000", "::1", 9000, True),
        ("0.0.0.0", "0.0.0.0", 8731, False),
        ("pi.local", "pi.local", 8731, False),
    ],
)
def test_web_address_parses_host_and_port(text, expected_host, expected_port, expected_loopback):
    address = WebAddress(text)

    assert address
    assert (address.host, address.port, address.is_loopback) == (expected_host, expected_port, expected_loopback)


def test_web_address_off_is_falsy():
    assert not WebAddress("off")


@pytest.mark.parametrize("text", ["8731", ":8731", "host/page", "me@host", "host:70000"])
def test_web_address_rejects_other_forms(text):
    with pytest.raises(ValueError, match="Expected HOST:PORT"):
        WebAddress(text)


@pytest.mark.parametrize("text", ["2/3", " 2 of 3 "])
def test_partition_parses_number_and_count(text):
    partition = Partition(text)

    assert (partition.number, partition.count, str(partition)) == (2, 3, "2/3")


@pytest.mark.parametrize("text", ["0/3", "4/3", "1/101", "2"])
def test_partition_rejects_numbers_out_of_range(text):
    with pytest.raises(ValueError, match="Expected K/N"):
        Partition(text)
