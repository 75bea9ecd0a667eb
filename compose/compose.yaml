# Tempo and Grafana, for the spans of one machine. `mur observe up` runs this file, and so does `docker compose up -d`.
services:
  tempo:
    image: "${MURMUR_TEMPO_IMAGE:-grafana/tempo:2.9.0}"
    container_name: "${MURMUR_STACK:-murmur}-tempo"
    command: ["-config.file=/etc/tempo.yaml"]
    labels:
      murmur.stack: "${MURMUR_STACK:-murmur}"
    ports:
      - "127.0.0.1:${MURMUR_OTLP_PORT:-4318}:4318"
      - "127.0.0.1:${MURMUR_TEMPO_PORT:-3200}:3200"
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo

  grafana:
    image: "${MURMUR_GRAFANA_IMAGE:-grafana/grafana:13.1.0}"
    container_name: "${MURMUR_STACK:-murmur}-grafana"
    environment:
      # There is no login, so the ports must stay on loopback.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Admin
      # Grafana has deprecated any anonymous role but Viewer, which cannot use Explore without this.
      GF_USERS_VIEWERS_CAN_EDIT: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sessions.json
    labels:
      murmur.stack: "${MURMUR_STACK:-murmur}"
    ports:
      - "127.0.0.1:${MURMUR_GRAFANA_PORT:-3000}:3000"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/murmur.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/murmur.yaml:ro
      - ./grafana/sessions.json:/etc/grafana/dashboards/sessions.json:ro
      - grafana:/var/lib/grafana

networks:
  default:
    name: "${MURMUR_STACK:-murmur}-observe"

volumes:
  tempo:
    name: "${MURMUR_STACK:-murmur}-tempo"
  grafana:
    name: "${MURMUR_STACK:-murmur}-grafana"
