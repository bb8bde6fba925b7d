# BASE is Debian 12 or later, with Python 3.11 or later as python3, its venv module, and libstdc++.
ARG BASE=python:3.11-slim

# The two secrets are optional. They carry the builder's pip settings and CA bundle, and reach no layer.
FROM ${BASE} AS dependencies
ENV PIP_CONFIG_FILE=/run/secrets/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python3 -m venv /opt/build && python3 -m venv --without-pip /opt/venv
COPY pyproject.toml ./
RUN --mount=type=secret,id=pip.conf --mount=type=secret,id=ca.crt \
    list='import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)[sys.argv[1]][sys.argv[2]], sep="\n")' \
    && python3 -c "$list" build-system requires <pyproject.toml >build.txt \
    && python3 -c "$list" project dependencies <pyproject.toml >run.txt \
    && /opt/build/bin/pip install --no-compile -r build.txt \
    && /opt/build/bin/pip --python /opt/venv/bin/python install --no-compile -r run.txt \
    && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/venv/lib

FROM dependencies AS package
COPY README.md LICENSE ./
COPY operator operator
RUN /opt/build/bin/python -m hatchling build -t wheel \
    && /opt/build/bin/pip --python /opt/venv/bin/python install --no-compile --no-deps --no-index \
        --no-warn-script-location --prefix /package dist/*.whl \
    && python3 -m compileall -q -f --invalidation-mode unchecked-hash -s /package -p /opt/venv /package/lib \
    && chmod -R a+rX /package

# The supervisor runs in the trainer's own image, so it gets a static Python.
FROM ${BASE} AS interpreter
RUN apt-get -qq update && apt-get -qq install --yes --no-install-recommends python3 libpython3-dev gcc >/dev/null
COPY hack/build-supervisor /src/hack/
RUN /src/hack/build-supervisor interpreter /opt/supervisor

FROM interpreter AS supervisor
COPY operator/trainmedic/__init__.py /src/operator/trainmedic/
COPY operator/trainmedic/supervisor /src/operator/trainmedic/supervisor
RUN /src/hack/build-supervisor library /opt/supervisor && chmod -R a+rX /opt/supervisor

FROM ${BASE}
# The slim images ship the standard library without bytecode, and a read-only pod could never write it.
RUN python3 -m compileall -q -x '/(tests?|lib2to3|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"
COPY --from=dependencies /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532
ENTRYPOINT ["trainmedic"]
COPY --from=supervisor /opt/supervisor /opt/supervisor
COPY --from=package /package /opt/venv
