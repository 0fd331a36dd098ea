# One recipe for the container and the Home Assistant add-on, on amd64 and aarch64.
ARG BASE=debian:13-slim
# Only the Supervisor passes this, which selects the last stage's parent.
ARG BUILD_ARCH=""

FROM ${BASE} AS image
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --shell /usr/sbin/nologin dayshape \
    && install -d -o dayshape -g dayshape -m 750 /data
ENV DAYSHAPE_CONFIG=/data/dayshape.yaml \
    DAYSHAPE_HEARTBEAT_FILE=/dev/shm/dayshape-heartbeat \
    HOME=/tmp \
    PYTHONUNBUFFERED=1
WORKDIR /data
VOLUME /data
# The daemon touches the file while its loop and its connection's thread both work.
HEALTHCHECK --interval=30s --start-period=2m \
    CMD find "$DAYSHAPE_HEARTBEAT_FILE" -mmin -2 | grep -q .
COPY . /src
RUN python3 -m venv /opt/dayshape \
    && /opt/dayshape/bin/pip install --no-cache-dir --only-binary :all: '/src[report]' \
    && ln -s /opt/dayshape/bin/dayshape /usr/local/bin/ \
    && rm -r /src
USER 10001:10001
ENTRYPOINT ["dayshape"]
CMD ["run"]

# The Supervisor hands over /data and its options as root's. The add-on takes them, then drops root.
FROM image AS image-add-on
USER root
CMD ["add-on", "--user", "dayshape"]

FROM image${BUILD_ARCH:+-add-on}
