# From the project's root:
#   docker build -f deploy/Dockerfile -t fomostream .
#   docker build -f deploy/Dockerfile -t fomostream:cuda --build-arg DEVICE=cuda .   (run it with --gpus all)
ARG DEVICE=cpu

FROM python:3.12-slim AS cpu
RUN pip install --no-cache-dir torch --index-url https://download.pytorch.org/whl/cpu

# The default build of torch brings the CUDA libraries, so the host needs only the driver.
FROM python:3.12-slim AS cuda
RUN pip install --no-cache-dir torch

FROM ${DEVICE}
COPY pyproject.toml README.md LICENSE /src/
COPY fomostream /src/fomostream
RUN pip install --no-cache-dir /src && rm -r /src && useradd --uid 10001 --create-home fomostream
USER 10001
ENV NUMBA_CACHE_DIR=/home/fomostream/kernels FOMOSTREAM_METRICS_HOST=0.0.0.0
# Compile the kernels now. They are compiled again at start if the processor is of another kind.
RUN python -c "from fomostream.preload import *; preload_kernels(Settings())"
EXPOSE 9108
ENTRYPOINT ["fomostream"]
CMD ["--help"]
