# A team server on ClickHouse. See docs/operations.md.
name: graphtape

services:
  graphtape:
    build: .
    environment:
      GRAPHTAPE_TOKEN: ${GRAPHTAPE_TOKEN:?set it to a long random string}
      GRAPHTAPE_WRITE_TOKEN: ${GRAPHTAPE_WRITE_TOKEN:?set it to another}
      GRAPHTAPE_METRICS_TOKEN: ${GRAPHTAPE_METRICS_TOKEN:-}
      GRAPHTAPE_KEEP: ${GRAPHTAPE_KEEP:-}
      GRAPHTAPE_STORE: clickhouse://graphtape:${CLICKHOUSE_PASSWORD:?set it to hex digits}@clickhouse:8123/graphtape
    ports:
      # Plain HTTP, so only for a TLS proxy on this host.
      - 127.0.0.1:4680:4680
    depends_on:
      clickhouse:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  clickhouse:
    image: clickhouse/clickhouse-server:${CLICKHOUSE_VERSION:-26.12}
    environment:
      CLICKHOUSE_DB: graphtape
      CLICKHOUSE_USER: graphtape
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it to hex digits}
    volumes:
      - clickhouse:/var/lib/clickhouse
    ulimits:
      nofile: 262144
    healthcheck:
      # By name, since while it sets itself up it listens on loopback alone.
      test: ["CMD", "wget", "--quiet", "--spider", "http://clickhouse:8123/ping"]
      interval: 5s
      retries: 24
    restart: unless-stopped

volumes:
  clickhouse:
