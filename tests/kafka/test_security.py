import subprocess

import pytest

from benchmarks.broker import Broker, free_port
from tests.conftest import require
from tests.kafka.helpers import Topic, readings

PASSWORD = "correct-horse-battery"


@pytest.fixture
def secured(tmp_path):
    """A topic on a broker that also listens with SASL over TLS, and a config file for that listener."""
    require("java", "mvn", "openssl")
    key, certificate, broker, port = tmp_path / "key.pem", tmp_path / "certificate.pem", Broker(tmp_path), free_port()
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(request, check=True, capture_output=True)
    (tmp_path / "keystore.pem").write_text(key.read_text() + certificate.read_text())
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_scorer="{PASSWORD}";'
    broker.properties = f"""
listeners=CLIENT://{broker.servers},SECURE://127.0.0.1:{port},CONTROLLER://127.0.0.1:@CONTROLLER_PORT@
listener.security.protocol.map=CLIENT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.secure.plain.sasl.jaas.config={login}
ssl.keystore.type=PEM
ssl.keystore.location={tmp_path / "keystore.pem"}"""
    (tmp_path / "run.toml").write_text(f"""
[kafka]
security_protocol = "SASL_SSL"
ssl_cafile = "{certificate}"
sasl_mechanism = "PLAIN"
sasl_plain_username = "scorer"
""")
    with broker:
        topic = Topic(broker.servers, "sensors", 1, tmp_path)
        yield topic, ["--config", tmp_path / "run.toml", "--bootstrap-servers", f"127.0.0.1:{port}"]
        topic.close()


def test_sasl_over_tls_works_and_no_password_is_logged(secured, rng):
    topic, options = secured
    topic.produce(readings(rng, 300))
    refused = topic.worker(*options, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": "wrong-password"})
    assert "SASL" in refused.failure().upper()
    assert "wrong-password" not in refused.log.read_text()
    worker = topic.worker(*options, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD})
    assert topic.read(300)[-1]["status"] == "scored"
    worker.stop()
    assert PASSWORD not in worker.log.read_text()
