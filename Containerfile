FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /src/
COPY exporter /src/exporter
RUN pip install --no-cache-dir /src && rm -r /src
USER 65532:65532
ENTRYPOINT ["gpu-ledger"]
