# The image for amd64 and arm64, as a container or as the Home Assistant add-on. See docs/container.md.
ARG BASE_IMAGE=debian:trixie-slim
# Only Home Assistant's Supervisor passes this argument. It selects the add-on's stage in the last line.
ARG BUILD_ARCH=""

FROM ${BASE_IMAGE} AS container

RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        ca-certificates libasound2-plugins libportaudio2 python3 python3-venv tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --groups audio --home-dir /data/earmark earmark \
    && install -d -o earmark -g earmark /data /data/earmark \
    && python3 -m venv /opt/earmark

# This numba validates its cache by the contents of the source files. Older ones use modification times, which an
# image layer may round.
COPY . /tmp/source
RUN /opt/earmark/bin/pip install --quiet --no-cache-dir --only-binary :all: "numba>=0.68.1" /tmp/source \
    && rm -r /tmp/source

# numba's cache key includes the CPU's name and features, which default to those of the current machine. With both
# fixed, the cache is valid on every CPU that supports CPU_NAME.
ARG CPU_NAME=generic
ENV PATH=/opt/earmark/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/earmark \
    NUMBA_CPU_NAME=${CPU_NAME} \
    NUMBA_CPU_FEATURES=""
# numba ignores a cache directory that it cannot write to, and the container may run as any user.
RUN python -c 'from earmark.daemon.runtime.warm_up import warm_up_kernels; warm_up_kernels()' \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

# The settings file, the library and the state are all in /data/earmark.
ENV XDG_CONFIG_HOME=/data \
    XDG_DATA_HOME=/data \
    XDG_STATE_HOME=/data \
    LIVENESS_FILE=/dev/shm/earmark-liveness
VOLUME /data
EXPOSE 8731
# The daemon touches the file every second, unless its event loop or its audio processing is stalled.
HEALTHCHECK --interval=10s --start-period=60s --retries=5 \
    CMD find "$LIVENESS_FILE" -newermt "10 seconds ago" | grep -q .
USER 1000
ENTRYPOINT ["earmark"]
CMD ["listen"]

# Only root can read the add-on's options and connect to the Supervisor's socket. The daemon still runs as earmark.
FROM container AS container-addon
USER root
ENTRYPOINT ["python", "-P", "-m", "earmark.cli.addon"]
CMD []

FROM container${BUILD_ARCH:+-addon}
