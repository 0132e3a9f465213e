# Both bases are arguments, so that locally made ones can stand in where no registry is reachable.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

# A stage of its own, because compiling RocksDB takes far longer than compiling Quorate.
FROM ${BUILD_IMAGE} AS dependencies
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential libclang-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY .cargo/config.toml .cargo/
RUN mkdir -p src && touch src/lib.rs && echo 'fn main() {}' >src/main.rs \
    && cargo build --release --locked && rm -r src

FROM dependencies AS build
COPY README.md ./
COPY src src
# Cargo goes by dates, and the real sources may be older than the stand-ins above.
RUN touch src/lib.rs src/main.rs && cargo build --release --locked && strip target/release/quorate

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 quorate \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/quorate quorate \
    && install -d -o quorate -g quorate -m 750 /var/lib/quorate
COPY --from=build /src/target/release/quorate /usr/local/bin/quorate
USER 10001:10001
ENV QUORATE_HOME=/var/lib/quorate HEALTH_URL=http://127.0.0.1:7400/health
WORKDIR /var/lib/quorate
VOLUME /var/lib/quorate
# RPC, and the other nodes.
EXPOSE 7400 7500
# Not /ready: restarting a node does not bring a quorum back. A TLS certificate would not name loopback.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD curl --fail --silent --insecure "$HEALTH_URL"
ENTRYPOINT ["quorate"]
CMD ["run"]
