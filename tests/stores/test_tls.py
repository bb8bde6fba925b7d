"""A store behind TLS, with a certificate that no public authority has signed."""

import os
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from tests.stores.proxy import start_proxy
from tests.unit.checkpoints.runs import seal
from trainmedic.kube.certificates import LIFETIME, Certificate


@pytest.fixture
def serve(minio, azurite, use, tmp_path):
    """Points both clients at proxies that speak TLS, and returns the path of a bundle that ends in the certificate."""

    def serve(host="127.0.0.1", age=timedelta(0)):
        now, context = datetime.now(UTC), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificates = [Certificate("other", now), Certificate(host, now - age)]
        certificates[-1].serve_with(context)
        for server in (minio, azurite):
            variables = server.get_variables(proxies.enter_context(start_proxy(server.port, context)).port)
            use({name: value.replace("http://", "https://") for name, value in variables.items()})
        bundle = tmp_path / "authorities.pem"
        bundle.write_bytes(b"".join(each.public.public_bytes(Encoding.PEM) for each in certificates))
        return str(bundle)

    with ExitStack() as proxies:
        yield serve


@pytest.mark.parametrize(
    ("scheme", "variable"), [("s3", "AWS_CA_BUNDLE"), ("s3", "SSL_CERT_FILE"), ("az", "SSL_CERT_FILE")]
)
def test_a_private_authority_is_trusted_when_a_variable_names_it(request, serve, use, scheme, variable):
    store = request.getfixturevalue(scheme)
    store.upload_sample("torch_dcp")
    use({variable: serve()})
    assert {each.result for each in seal(store.url).values()} == {"Sealed"}
    assert list(store.verdicts(full=True).values()) == ["Verified"] * 3
    assert store.proxy.requests == []


@pytest.mark.parametrize(
    ("options", "is_named", "reason"),
    [
        ({}, False, "UnknownIssuer"),
        ({"host": "other"}, True, "NotValidForName"),
        ({"age": 2 * LIFETIME}, True, "Expired"),
    ],
)
def test_a_refused_certificate_is_named(s3, serve, use, command, impatient, options, is_named, reason):
    bundle = serve(**options)
    use({"AWS_CA_BUNDLE": bundle} if is_named else {})
    status, text = command("verify", s3)
    report = s3.helper("verify")
    assert (status, report.outcome) == (2, "Unreadable")
    for message in (text, report.reason):
        assert f"is refused (InvalidCertificate: {reason}" in message
        assert os.environ["AWS_ENDPOINT_URL"] not in message


def test_a_missing_bundle_is_named(s3, use, command, tmp_path):
    use({"AWS_CA_BUNDLE": str(tmp_path / "absent.pem")})
    status, text = command("verify", s3)
    assert (status, "AWS_CA_BUNDLE names cannot be read: No such file" in text) == (2, True)
