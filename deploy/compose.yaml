services:
  newsrank:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, /models/live, --host, 0.0.0.0, --workers, "2"]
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
