# syntax=docker/dockerfile:1
# docker build --target cpu -t streetrisk .        docker build --target cuda -t streetrisk:cuda .

FROM python:3.15-slim-trixie AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY streetrisk streetrisk
RUN pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.15-slim-trixie AS environment
ENV PATH=/opt/streetrisk/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/constraints.txt
RUN python -m venv /opt/streetrisk
COPY constraints.txt /

FROM environment AS install-cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch torchvision
COPY --from=wheel /wheels /wheels
RUN pip install "$(echo /wheels/*.whl)[s3,train]"

# The usual Linux build of torch brings its CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM environment AS install-cuda
RUN pip install torch torchvision
COPY --from=wheel /wheels /wheels
RUN pip install "$(echo /wheels/*.whl)[s3,train]"

FROM python:3.15-slim-trixie AS runtime
RUN useradd --uid 10001 --home-dir /data --create-home streetrisk
ENV PATH=/opt/streetrisk/bin:$PATH STREETRISK_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["streetrisk"]
CMD ["serve", "--host", "0.0.0.0"]

FROM runtime AS cuda
# Triton builds its kernels' launchers on first use.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=install-cuda /opt/streetrisk /opt/streetrisk
USER 10001

FROM runtime AS cpu
COPY --from=install-cpu /opt/streetrisk /opt/streetrisk
USER 10001
