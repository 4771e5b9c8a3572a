# One image for each service:
#   docker build --target konnector --tag REGISTRY/kbind-konnector:0.1.0 .
# and likewise issuer, gateway, templates, secretgen, tunnel, packages, contracts and dev-agent.
# hack/images makes the same with no Docker engine.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    hack/archive --out /archive && mkdir /out && tar -xzf /archive/*.tar.gz -C /out --strip-components=1

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532

FROM base AS issuer
COPY --from=build /out/kbind-issuer /
ENTRYPOINT ["/kbind-issuer"]

FROM base AS gateway
COPY --from=build /out/kbind-gateway /
ENTRYPOINT ["/kbind-gateway"]

FROM base AS templates
COPY --from=build /out/kbind-templates /
ENTRYPOINT ["/kbind-templates"]

FROM base AS secretgen
COPY --from=build /out/kbind-secretgen /
ENTRYPOINT ["/kbind-secretgen"]

FROM base AS tunnel
COPY --from=build /out/kbind-tunnel /
ENTRYPOINT ["/kbind-tunnel"]

FROM base AS contracts
COPY --from=build /out/kbind-contracts /
ENTRYPOINT ["/kbind-contracts"]

FROM scratch AS dev-agent
COPY --from=build /out/kbind-dev-agent /
USER 1000:1000
ENTRYPOINT ["/kbind-dev-agent"]

FROM golang:1.25-bookworm AS programs
COPY hack /src/hack
RUN cp -L "$(/src/hack/tools packages)"/* /usr/local/bin/

FROM debian:bookworm-slim AS packages
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git openssh-client && \
    rm -rf /var/lib/apt/lists && useradd --uid 65532 --home-dir /tmp kbind
COPY --from=programs /usr/local/bin/ /usr/local/bin/
COPY --from=build /out/kbind-packages /
USER 65532:65532
ENTRYPOINT ["/kbind-packages"]

FROM base AS konnector
COPY --from=build /out/kbind-konnector /
ENTRYPOINT ["/kbind-konnector"]
