# Built by docker/build, which lays out the context: the static binary, the licence and an
# empty data directory.
FROM scratch

LABEL org.opencontainers.image.title="BoosterMQ" \
      org.opencontainers.image.licenses="Apache-2.0"

COPY boostermq LICENSE /
# A new volume takes its owner from this directory.
COPY --chown=65532:65532 data /data

USER 65532:65532
# PATH lets `docker exec NAME boostermq` find the binary. The default store is under HOME.
ENV PATH=/ HOME=/data
WORKDIR /data
VOLUME /data
EXPOSE 9876 10909 10911

HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["/boostermq", "health"]

ENTRYPOINT ["/boostermq"]
CMD ["standalone", "--data", "/data", "--bind", "0.0.0.0"]
