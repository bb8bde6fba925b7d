import json
import os
import platform

import pytest
from obstore.store import AzureStore, S3Store

from hack.localcluster import tools
from tests.stores.proxy import start_proxy
from tests.stores.runs import Run
from tests.stores.servers import CLOUD_VARIABLES, start_azurite, start_minio
from trainmedic.checkpoints import sealing
from trainmedic.cli.main import main


def require_conda():
    if not tools.find_conda() or platform.machine() != "x86_64":
        reason = "the servers come from conda-forge: these tests need micromamba, mamba or conda, on x86-64"
        (pytest.fail if os.environ.get("CI") and platform.machine() == "x86_64" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require_conda()
    with start_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    require_conda()
    with start_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def use(monkeypatch):
    """Sets the variables of one server, and no others."""
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(sealing, "QUIET_SECONDS", 0)
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


def connect(minio, bucket):
    keys = {"access_key_id": minio.key, "secret_access_key": minio.secret}
    endpoint = f"http://127.0.0.1:{minio.port}"
    return S3Store(bucket, prefix="run", endpoint=endpoint, client_options={"allow_http": True}, **keys)


@pytest.fixture
def s3(minio, use, tmp_path):
    bucket = minio.create_bucket()
    client = connect(minio, bucket)
    with start_proxy(minio.port) as proxy:
        use(minio.get_variables(proxy.port))
        yield Run("s3", bucket, client, proxy, tmp_path)


@pytest.fixture
def az(azurite, use, tmp_path):
    bucket, endpoint = azurite.create_bucket(), f"http://127.0.0.1:{azurite.port}/{azurite.account}"
    keys = {"account_name": azurite.account, "account_key": azurite.secret}
    client = AzureStore(bucket, prefix="run", endpoint=endpoint, client_options={"allow_http": True}, **keys)
    with start_proxy(azurite.port) as proxy:
        use(azurite.get_variables(proxy.port))
        yield Run("az", bucket, client, proxy, tmp_path)


@pytest.fixture
def gs(minio, use, tmp_path):
    """Google's XML API is close to S3's, so an open bucket of MinIO's serves its client, except for generations."""
    bucket = minio.create_bucket()
    minio.make_public(bucket)
    client = connect(minio, bucket)
    with start_proxy(minio.port) as proxy:
        proxy.intercept = lambda request: request.headers.pop("authorization", None) and None
        account = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
        use({"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account | {"gcs_base_url": f"http://127.0.0.1:{proxy.port}"})})
        yield Run("gs", bucket, client, proxy, tmp_path)


@pytest.fixture(params=["s3", "az"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("trainmedic.checkpoints.storage.bucket.RETRY_SECONDS", 0.02)
    monkeypatch.setattr("trainmedic.checkpoints.storage.bucket._FIRST_PAUSE_SECONDS", 0.005)


@pytest.fixture
def command(capfd):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capfd.readouterr())

    return run
