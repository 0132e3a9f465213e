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
