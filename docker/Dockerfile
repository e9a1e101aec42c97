# Build from the top of the repository, after scripts/release. docs/installing.md has the commands.
ARG BASE=debian:bookworm-slim

# The gateway alone, for use beside a master's container.
FROM ${BASE} AS gateway
ENV DEBIAN_FRONTEND=noninteractive
COPY dist/saltgate_*.deb /tmp/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends /tmp/saltgate_*.deb ca-certificates curl tini \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* /var/cache/apt
COPY docker/entrypoint /usr/local/bin/
ENV SALTGATE_HEALTH_URL=http://127.0.0.1:8000/readyz
HEALTHCHECK --interval=10s --start-period=60s CMD curl --fail --silent --insecure --max-time 5 "$SALTGATE_HEALTH_URL"
EXPOSE 8000
# tini reaps what the master's forks leave behind.
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["saltgate"]

# Master and gateway together. With another command it is a plain master, or a minion.
FROM gateway AS combined
ARG SALT_VERSION=3007.16
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv openssl iproute2 procps \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt \
    && python3 -m venv /opt/salt \
    && /opt/salt/bin/pip install --no-cache-dir "salt==${SALT_VERSION}"
ENV PATH=/opt/salt/bin:$PATH
COPY docker/master-and-gateway /usr/local/bin/
COPY docker/master.conf /etc/salt/master
EXPOSE 4505 4506
CMD ["master-and-gateway"]
