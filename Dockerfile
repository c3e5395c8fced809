# The team server. See docs/operations.md.
FROM python:3.13-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir '/source[clickhouse,otlp]' \
    && useradd --system --uid 10001 graphtape \
    && install --directory --owner graphtape --mode 700 /data

USER 10001
ENV GRAPHTAPE_DIR=/data
VOLUME /data
EXPOSE 4680
HEALTHCHECK --interval=10s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4680, timeout=5); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["graphtape"]
CMD ["serve", "--host", "0.0.0.0"]
