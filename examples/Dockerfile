# An ordinary PyTorch image, with nothing of trainmedic in it. Build it from the repository's root.
# BASE needs Python 3.11 or later as python3, with its venv module, and libstdc++.
ARG BASE=python:3.11-slim

# The two secrets are optional. They carry the builder's pip settings and CA bundle, and reach no layer.
FROM ${BASE} AS dependencies
ENV PIP_CONFIG_FILE=/run/secrets/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Headers, test programs and static libraries are of no use in a pod. The DataLoader needs torch_shm_manager.
RUN --mount=type=secret,id=pip.conf --mount=type=secret,id=ca.crt \
    python3 -m venv /opt/build && python3 -m venv --without-pip /opt/venv \
    && /opt/build/bin/pip --python /opt/venv/bin/python install --no-compile torch==2.13.0 numpy s3fs \
    && cd /opt/venv/lib/python3*/site-packages \
    && rm -rf torch/include torch/test torch/share torch/lib/*.a torch/lib/*test*.so \
    && find torch/bin -type f ! -name torch_shm_manager -delete \
    && find . -type d -name tests -prune -exec rm -rf {} + \
    && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash -x 'py31[2-9]' "$PWD"

FROM ${BASE}
# The slim images ship the standard library without bytecode. PyTorch looks its user up by number.
RUN python3 -m compileall -q -x '/(tests?|lib2to3|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && echo 'trainer:x:1000:1000::/tmp:/bin/sh' >>/etc/passwd && echo 'trainer:x:1000:' >>/etc/group
COPY --from=dependencies /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
WORKDIR /app
USER 1000:1000
COPY --chmod=644 examples/*.py /app/
