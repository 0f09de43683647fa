# The same image as `make image` assembles: hack/rootfs.sh lays out both.
# The builder has git and ssh, and the script downloads Helm and Kustomize.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release && hack/rootfs.sh /rootfs target/release/davit

FROM scratch
COPY --from=build /rootfs/ /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/davit"]
