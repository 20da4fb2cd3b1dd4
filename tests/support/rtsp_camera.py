"""A camera on GStreamer's RTSP server. Run it with Debian's /usr/bin/python3, which has the GObject bindings.

Arguments: PORT AUDIO_FILE [PEM_FILE, for TLS]. It requires digest authentication, and prints the URL of each SETUP.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")

from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

USERNAME = "viewer"
PASSWORD = "p@ss/word"
VIDEO_CAPS = "video/x-raw,format=I420,width=64,height=48,framerate=2/1"
VIDEO_PIPELINE = f"videotestsrc is-live=true ! {VIDEO_CAPS} ! jpegenc ! rtpjpegpay"


def main():
    port, audio_path, *pem_paths = sys.argv[1:]
    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    audio_pipelines = {
        "g711": "decodebin ! audioconvert ! audioresample ! mulawenc ! rtppcmupay",
        "aac": "aacparse ! rtpmp4gpay",
    }
    pipelines = {"/video-only": f"{VIDEO_PIPELINE} name=pay0"}
    for name, pipeline in audio_pipelines.items():
        pipelines[f"/{name}"] = f"{VIDEO_PIPELINE} name=pay0 filesrc location={audio_path} ! {pipeline} name=pay1"
    for path, pipeline in pipelines.items():
        factory = GstRtspServer.RTSPMediaFactory()
        factory.set_launch(f"( {pipeline} )")
        role, _ = Gst.Structure.from_string("user, media.factory.access=true, media.factory.construct=true")
        factory.add_role_from_structure(role)
        server.get_mount_points().add_factory(path, factory)

    token = GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "user")
    auth = GstRtspServer.RTSPAuth()
    auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
    auth.add_digest(USERNAME, PASSWORD, token)
    for pem_path in pem_paths:
        auth.set_tls_certificate(Gio.TlsCertificate.new_from_file(pem_path))
    server.set_auth(auth)
    server.connect("client-connected", lambda _, client: client.connect("setup-request", print_request))
    server.attach(None)
    GLib.MainLoop().run()


def print_request(client, context):
    print(context.uri.abspath, flush=True)


if __name__ == "__main__":
    main()
