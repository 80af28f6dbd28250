# Build it from the repository's root: docker build -f deploy/Dockerfile -t newsrank .
FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE requirements.txt /source/
COPY src /source/src
RUN pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu \
 && pip install --no-cache-dir -c /source/requirements.txt "/source[server]"
RUN useradd --create-home newsrank
USER newsrank
WORKDIR /home/newsrank
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["newsrank"]
CMD ["serve", "/models/live", "--host", "0.0.0.0"]
