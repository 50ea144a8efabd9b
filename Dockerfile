FROM python:3.12 AS build

COPY pyproject.toml README.md /src/
COPY client /src/client
COPY examples /src/examples
COPY scripts /src/scripts
COPY services /src/services
COPY shared /src/shared
RUN RACKFIT_COMPILE=1 pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /src

FROM python:3.12-slim

COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir "$(ls /wheels/*.whl)[kube]" && useradd --system --uid 10001 rackfit

USER 10001
ENTRYPOINT ["rackfit"]
CMD ["--help"]
