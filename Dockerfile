FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY client /src/client
COPY examples /src/examples
COPY services /src/services
COPY shared /src/shared
RUN pip install --no-cache-dir '/src[kube]' && useradd --system --uid 10001 rackfit

USER 10001
ENTRYPOINT ["rackfit"]
CMD ["--help"]
