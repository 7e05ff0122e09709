FROM rust:1.95-slim-trixie AS build
WORKDIR /source
# .dockerignore lists what this takes.
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package dispatchd && cp target/release/dispatchd /dispatchd

# It has a shell, which `command` actions often need. A sandbox sees this image's programs.
FROM debian:trixie-slim
RUN apt-get update && \
    apt-get install --yes --no-install-recommends bubblewrap ca-certificates curl git && \
    rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 65532 dispatchd && \
    useradd --no-log-init --uid 65532 --gid 65532 --home-dir /tmp --no-create-home dispatchd && \
    install --directory --owner 65532 --group 65532 --mode 700 /var/lib/dispatchd
COPY --from=build /dispatchd /usr/local/bin/dispatchd
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /workspace
EXPOSE 8080 50051
ENTRYPOINT ["/usr/local/bin/dispatchd"]
CMD ["--data-dir=/var/lib/dispatchd", "serve", "--listen=0.0.0.0:8080", "--grpc-listen=0.0.0.0:50051"]
