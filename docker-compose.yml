# A shared Callsheet service. Run deploy/make-secrets.sh once, then `docker compose up --detach`.
name: callsheet

x-environment: &environment
  CALLSHEET_DATABASE_URL: postgresql://callsheet@postgres/callsheet
  PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
  CALLSHEET_PROVIDERS: /etc/callsheet/providers.yaml
  CALLSHEET_LOG_FORMAT: json

x-logging: &logging
  driver: local # rotates, which the default driver does not

x-callsheet: &callsheet
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-caller: &caller
  <<: *callsheet
  restart: unless-stopped
  stop_grace_period: 40s # calls in flight get 25 s, and must then be recorded
  env_file:
    - { path: keys.env, required: false }
  configs:
    - { source: providers, target: /etc/callsheet/providers.yaml }
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    migrate: { condition: service_completed_successfully }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    # The last four keep prompts and replies, which an error can quote, out of the server's log.
    command: >-
      postgres -c shared_buffers=256MB -c max_connections=300 -c max_wal_size=4GB -c autovacuum_naptime=5s
      -c log_min_messages=log -c log_min_error_statement=panic -c log_error_verbosity=terse
      -c log_parameter_max_length=0
    shm_size: 512mb
    stop_grace_period: 2m
    environment:
      POSTGRES_USER: callsheet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which is closed while the image first sets the database up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, callsheet]
      interval: 3s
      start_period: 5m
    logging: *logging

  migrate:
    <<: *callsheet
    entrypoint: [sh, -c]
    command: ["callsheet db migrate && callsheet db reader"]
    environment:
      <<: *environment
      CALLSHEET_READER_PASSWORD: ${CALLSHEET_READER_PASSWORD:?run deploy/make-secrets.sh}
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *caller
    command: [serve, --host, 0.0.0.0, --workers, "0"]
    environment:
      <<: *environment
      CALLSHEET_TOKEN: ${CALLSHEET_TOKEN:?run deploy/make-secrets.sh}
    ports: ["127.0.0.1:${API_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *caller
    command: [worker]
    environment: *environment
    deploy:
      replicas: ${WORKERS:-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [callsheet_token]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    logging: *logging

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/make-secrets.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/callsheet.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    logging: *logging

configs:
  providers:
    file: deploy/providers.yaml

secrets:
  callsheet_token:
    environment: CALLSHEET_TOKEN

volumes:
  ledger:
  prometheus:
  grafana:
