name: rackfit

x-service: &service
  build: .
  restart: unless-stopped
  depends_on:
    kafka:
      condition: service_healthy
  environment:
    RACKFIT_BOOTSTRAP: kafka:19092
    # Every address of the container. The host publishes it on 127.0.0.1 alone.
    RACKFIT_GRPC: 0.0.0.0:28082
    RACKFIT_METRICS: 0.0.0.0:28090
  healthcheck:
    test: [CMD, rackfit, health, --grpc, "127.0.0.1:28082"]
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  placer:
    <<: *service
    command: [serve, placer]
    ports: ["127.0.0.1:28082:28082"]

  qos:
    <<: *service
    command: [serve, qos]
    ports: ["127.0.0.1:28083:28082"]

  web:
    <<: *service
    command: [web]
    ports: ["127.0.0.1:28080:28080"]
    environment:
      RACKFIT_BOOTSTRAP: kafka:19092
      RACKFIT_LISTEN: 0.0.0.0:28080
      RACKFIT_ALLOWED_HOST: localhost
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:28080/healthz')"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  kafka:
    image: apache/kafka:4.2.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: 1
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: QUORUM
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: OUTSIDE://:9092,INSIDE://:19092,QUORUM://:19093
      KAFKA_ADVERTISED_LISTENERS: OUTSIDE://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,QUORUM:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # One broker can hold only one copy.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./monitoring/grafana/datasources.yml:/etc/grafana/provisioning/datasources/rackfit.yml:ro
      - ./monitoring/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/rackfit.yml:ro
      - ./monitoring/grafana/rackfit.json:/etc/grafana/dashboards/rackfit.json:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
