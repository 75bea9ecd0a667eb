# The default sandbox. It holds nothing of mur's: the runtime arrives when a session starts.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# Debian's Python keeps its .pyc files. Without them, every start under a read-only root would compile.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bash build-essential ca-certificates curl gh git jq nodejs npm openssh-client procps \
        python-is-python3 python3 python3-pip python3-venv ripgrep \
    && rm -rf /var/lib/apt/lists/*

# Each program then opens one file for its locale, and not twelve.
RUN localedef --add-to-archive /usr/lib/locale/C.*
