services:
  newsrank:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command:
      - serve
      - /models/live
      - --host=0.0.0.0
      - --workers=2
      # A proxy on this machine reaches the container from one of Docker's networks.
      - --trusted-proxy=172.16.0.0/12
      - --trusted-proxy=192.168.0.0/16
    environment:
      NEWSRANK_STORE: postgresql://newsrank@database/newsrank
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      NEWSRANK_API_KEY: ${NEWSRANK_API_KEY:?}
      NEWSRANK_ADMIN_KEY: ${NEWSRANK_ADMIN_KEY:?}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${MODELS:-../models}:/models:ro", "home:/home/newsrank"]
    depends_on:
      database: { condition: service_healthy }
    stop_grace_period: 40s
    restart: unless-stopped
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: newsrank
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, newsrank], interval: 5s }
    volumes: ["database:/var/lib/postgresql/data"]
    restart: unless-stopped
volumes: { home: {}, database: {} }
