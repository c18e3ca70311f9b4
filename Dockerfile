FROM python:3.12-slim

ENV BIRCHSTREAM_CACHE=/var/cache/birchstream \
    BIRCHSTREAM_DATA_DIR=/data/state \
    BIRCHSTREAM_FILES=/data/files \
    BIRCHSTREAM_HOST=0.0.0.0 \
    BIRCHSTREAM_PORT=8000

COPY pyproject.toml README.md LICENSE /src/
COPY stream /src/stream
COPY api /src/api
RUN pip install --no-cache-dir /src
RUN useradd --uid 10001 --create-home birchstream \
    && install -d -o birchstream -g birchstream /data /data/files /data/tmp /var/cache/birchstream

USER 10001
WORKDIR /data
# Compiled for the builder's processor. On another kind, the first start compiles again.
RUN ["birchstream", "compile"]

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['BIRCHSTREAM_PORT']), 4); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
CMD ["birchstream", "serve"]
