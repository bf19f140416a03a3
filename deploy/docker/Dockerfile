# From the top of a checkout: docker build -f deploy/docker/Dockerfile -t whet .
FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN ./dev package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates /packages/whet_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/whet
USER 65532:65532
WORKDIR /var/lib/whet
EXPOSE 7461 7462
ENTRYPOINT ["whet"]
CMD ["--help"]
