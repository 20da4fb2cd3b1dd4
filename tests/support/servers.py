"""A real MQTT broker and a real sound server, each private to one test, and helpers that poll for a condition."""

import asyncio
import getpass
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import asynccontextmanager

import aiomqtt

WAIT_TIMEOUT_S = 60  # only a failing test waits this long
POLL_INTERVAL_S = 0.02
LISTENING_HEALTH_FRAGMENT = b'"microphone": "listening"'
ALSA_CHANNEL_ORDER = ("front-left", "front-right", "rear-left", "rear-right", "front-center", "lfe")


async def wait_until(condition):
    """Poll `condition` on the event loop until it is true."""
    deadline_s = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s, f"the condition was still false after {WAIT_TIMEOUT_S} s"
        await asyncio.sleep(POLL_INTERVAL_S)


def wait_until_blocking(condition):
    """Poll `condition` in the calling thread until it is true."""
    deadline_s = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s, f"the condition was still false after {WAIT_TIMEOUT_S} s"
        time.sleep(POLL_INTERVAL_S)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def is_port_open(port):
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


class ServerProcess:
    """A server that can be started again after `stop`."""

    process = None

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Mosquitto(ServerProcess):
    """An MQTT broker on a free loopback port."""

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, *config_lines):
        """Start the broker and wait for its port. Without `config_lines` it accepts anonymous clients."""
        config_path = self._write_config(*config_lines)
        executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.process = subprocess.Popen([executable, "-c", config_path], stderr=subprocess.DEVNULL)
        wait_until_blocking(lambda: is_port_open(self.port))

    def create_password_file(self, username, password):
        """Write a password file with one user, and return the config line that enables it."""
        password_path = self.directory / "passwords"
        subprocess.run(["mosquitto_passwd", "-b", "-c", password_path, username, password], check=True)
        return f"password_file {password_path}"

    def allow_anonymous_clients(self):
        """Reconfigure the running broker."""
        self._write_config()
        self.process.send_signal(signal.SIGHUP)

    @asynccontextmanager
    async def subscribe_to_room(self, room="kitchen", **client_options):
        """Connect a `RoomSubscriber` to all topics of `room`."""
        prefix = f"earmark/{room}/"
        async with aiomqtt.Client("127.0.0.1", self.port, **client_options) as client:
            await client.subscribe(f"{prefix}#", qos=1)
            yield RoomSubscriber(client, prefix)

    def _write_config(self, *config_lines):
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        lines += config_lines or ["allow_anonymous true"]
        config_path = self.directory / "mosquitto.conf"
        config_path.write_text("\n".join(lines) + "\n")
        return config_path


class RoomSubscriber:
    """An MQTT client subscribed to one room. Its topic names are relative to `prefix`."""

    def __init__(self, client, prefix):
        self.client = client
        self.prefix = prefix
        self.latest_payloads = {}  # by topic, of the messages consumed so far

    async def wait_for_message(self, topic, containing=b""):
        """Consume messages until one on `topic` contains the bytes `containing`, and return its payload."""
        async with asyncio.timeout(WAIT_TIMEOUT_S):
            async for message in self.client.messages:
                received_topic = message.topic.value.removeprefix(self.prefix)
                self.latest_payloads[received_topic] = message.payload
                if received_topic == topic and containing in message.payload:
                    return message.payload
        raise AssertionError(f"the subscription ended before a message on {topic!r} contained {containing!r}")

    async def get_latest_payloads(self):
        """Consume all messages that the broker has accepted so far, and return each topic's last payload."""
        await self.client.publish(f"{self.prefix}marker", qos=1)
        await self.wait_for_message("marker")
        return self.latest_payloads

    async def set_privacy_switch(self, payload, **publish_options):
        await self.client.publish(f"{self.prefix}listening/set", payload, qos=1, **publish_options)


class PulseAudio(ServerProcess):
    """A sound server with one null sink, whose monitor is the default microphone."""

    def __init__(self, directory, channel_count=4):
        self.directory = directory
        self.channel_map = ",".join(ALSA_CHANNEL_ORDER[:channel_count])
        self._socket_path = directory / "pulse.socket"
        self.environment = {"PULSE_SERVER": f"unix:{self._socket_path}", "PULSE_COOKIE": f"{directory}/cookie"}

    def start(self):
        self._socket_path.unlink(missing_ok=True)
        command = [
            "pulseaudio",
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            f"--load=module-native-protocol-unix socket={self._socket_path} auth-anonymous=1",
            f"--load=module-null-sink rate=48000 channel_map={self.channel_map} norewinds=1",
        ]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.directory), "XDG_RUNTIME_DIR": str(self.directory)}
        self.process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        wait_until_blocking(lambda: self._count_objects("sources"))

    def count_recording_streams(self):
        return self._count_objects("source-outputs")

    def count_playback_streams(self):
        return self._count_objects("sink-inputs")

    async def play_file(self, path):
        """Start playing `path` into the microphone, and return the player's process."""
        environment = os.environ | self.environment
        return await asyncio.create_subprocess_exec(
            "paplay", f"--channel-map={self.channel_map}", path, env=environment
        )

    def run_pactl(self, *arguments, check=True):
        """Run `pactl` against this server, and return its standard output."""
        environment = os.environ | self.environment
        return subprocess.run(["pactl", *arguments], env=environment, capture_output=True, check=check).stdout

    def _count_objects(self, object_type):
        """Count the server's objects of one type. A server that is not running has none."""
        return len(self.run_pactl("list", "short", object_type, check=False).splitlines())
