# `mur`, for the Helm chart. From the repository's root: docker build -f images/orchestrator/Dockerfile .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# So that the rest of pyproject.toml can change without a new install.
FROM python AS lists
COPY pyproject.toml constraints.txt /lists/
RUN cd /lists \
    && needs() { python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))$1, sep='\n')"; } \
    && needs "['build-system']['requires']" >build.txt \
    && needs "['project']['dependencies']" >run.txt \
    && rm pyproject.toml

FROM python AS dependencies
# PEM text, for a network that opens TLS. Only pip trusts it, and it is not in the final image.
ARG BUILD_CA=
ENV PIP_CERT=/tmp/ca.pem PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY --from=lists /lists /lists
RUN printf '%s\n' "$BUILD_CA" | cat /etc/ssl/certs/ca-certificates.crt - >"$PIP_CERT" \
    && python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/mur \
    && /opt/build/bin/pip install --constraint /lists/constraints.txt --requirement /lists/build.txt \
    && /opt/build/bin/pip --python /opt/mur install --constraint /lists/constraints.txt --requirement /lists/run.txt

# A stage apart, so that a change of source makes one small layer.
FROM dependencies AS source
COPY . /src
RUN cd /src \
    && /opt/build/bin/hatchling build --target wheel \
    && /opt/build/bin/pip --python /opt/mur install --no-deps --no-index --root /installed dist/*.whl

FROM python
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/murmur murmur
COPY --from=dependencies /opt/mur /opt/mur
ENV PATH=/opt/mur/bin:$PATH HOME=/var/lib/murmur PYTHONUNBUFFERED=1
WORKDIR /var/lib/murmur
USER 10001:10001
ENTRYPOINT ["mur"]
CMD ["--help"]
COPY --from=source /installed /
