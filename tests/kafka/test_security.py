import base64
import json
import subprocess
import time
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType
from kafka.protocol.api_key import ApiKey
from kafka.protocol.broker_version_data import BROKER_API_VERSIONS

from benchmarks.broker import Broker, free_port
from fomostream.errors import InputError
from fomostream.io.kafka import sasl
from fomostream.io.kafka.topics import check_fencing
from tests.conftest import require
from tests.helpers import DAY, metric
from tests.kafka.helpers import Topic, readings

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker with ACLs that also listens with SASL over TLS, and the options for that listener."""
    tmp_path = tmp_path_factory.mktemp("secured")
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
    bearer = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    bearer += ' unsecuredLoginStringClaim_sub="broker";'
    broker.properties = f"""
listeners=CLIENT://{broker.servers},SECURE://127.0.0.1:{port},CONTROLLER://127.0.0.1:@CONTROLLER_PORT@
listener.security.protocol.map=CLIENT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,OAUTHBEARER
listener.name.secure.oauthbearer.sasl.jaas.config={bearer}
listener.name.secure.plain.sasl.jaas.config={login}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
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
        yield broker, ["--config", tmp_path / "run.toml", "--bootstrap-servers", f"127.0.0.1:{port}"]


@pytest.fixture
def allowed(secured, tmp_path):
    """A topic for which the user has the rights that a release without incidents needed, and a way to give more."""
    broker, options = secured
    topic = Topic(broker.servers, f"sensors-{uuid.uuid4().hex[:8]}", 1, tmp_path)
    group = f"fomostream.{topic.name}"

    def allow(kind, name, operation=ACLOperation.ALL, pattern=ACLResourcePatternType.LITERAL):
        resource = ResourcePattern(kind, name, pattern)
        with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
            admin.create_acls([ACL("User:scorer", "*", operation, ACLPermissionType.ALLOW, resource)])

    for name in (topic.name, f"{topic.name}.scores", f"{group}.state"):
        allow(ResourceType.TOPIC, name)
    allow(ResourceType.GROUP, group)
    allow(ResourceType.TRANSACTIONAL_ID, group, pattern=ACLResourcePatternType.PREFIXED)
    yield topic, options, allow
    topic.close()


@pytest.mark.parametrize("visible", [False, True])
@pytest.mark.slow
def test_scoring_goes_on_where_the_acls_do_not_allow_incidents(allowed, rng, visible):
    topic, options, allow = allowed
    for operation in (ACLOperation.CREATE, ACLOperation.DESCRIBE) if visible else ():
        allow(ResourceType.TOPIC, f"{topic.name}.incidents", operation)
    topic.produce(readings(rng, 500) + readings(rng, 50, a=50))
    worker = topic.worker(*options, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD})
    assert [output["source_offset"] for output in topic.read(550, linger=0.5)] == list(range(550))
    assert f"do not allow the topic '{topic.name}.incidents'" in worker.log.read_text()
    assert metric(worker.port, "fomostream_incident_open", column="a") == 1


@pytest.mark.slow
def test_sasl_over_tls_works_and_no_password_is_logged(allowed, rng):
    topic, options, _ = allowed
    topic.produce(readings(rng, 300))
    refused = topic.worker(*options, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": "wrong-password"})
    assert "SASL" in refused.failure().upper()
    assert "wrong-password" not in refused.log.read_text()
    worker = topic.worker(*options, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD})
    assert topic.read(300)[-1]["status"] == "scored"
    worker.stop()
    assert PASSWORD not in worker.log.read_text()


@pytest.mark.slow
def test_limits_that_the_acls_hide_are_learned_from_refusals(allowed, rng):
    topic, options, allow = allowed
    output = f"{topic.name}.hidden"
    topic.create(output, {"max.message.bytes": "100000", "cleanup.policy": "compact"})
    allow(ResourceType.TOPIC, output, ACLOperation.WRITE)
    topic.produce([b"\xff" * 100_000, *readings(rng, 2)])
    topic.produce(readings(rng, 2), timestamps=[time.time() + 10 * DAY, time.time()])
    topic.worker(*options, "--output-topic", output, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD})
    topic.output = output
    assert [each["status"] for each in topic.read(5)] == ["rejected", "warmup", "warmup", "rejected", "warmup"]


def test_a_token_from_a_file_logs_in_and_no_request_is_over_the_limit_that_is_set(allowed, rng, tmp_path):
    topic, options, _ = allowed
    parts = {"alg": "none"}, {"sub": "scorer", "iat": int(time.time()) - 10, "exp": int(time.time()) + DAY}
    token = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)
    (tmp_path / "token").write_text(token + "\n")
    topic.produce([*readings(rng, 1, note="y" * 30_000), *readings(rng, 600)])
    own = {"SASL_MECHANISM": "OAUTHBEARER", "SASL_OAUTH_TOKEN_FILE": tmp_path / "token", "MAX_REQUEST_SIZE": 20_000}
    worker = topic.worker(*options, env={f"FOMOSTREAM_KAFKA_{name}": str(value) for name, value in own.items()})
    first, *_, last = topic.read(601)
    assert ("over the limit of 20,000 bytes" in first["reason"], last["status"]) == (True, "scored")
    assert not any(text in worker.log.read_text() for text in (token, "joining again", "before 2.5"))


def test_a_topic_that_the_acls_deny_is_not_called_missing(allowed):
    topic, options, _ = allowed
    topic.create(denied := f"{topic.name}.denied", {})
    worker = topic.worker(*options, "--topic", denied, env={"FOMOSTREAM_KAFKA_SASL_PLAIN_PASSWORD": PASSWORD})
    assert f"ACLs do not allow the topic '{denied}'" in worker.failure()


@pytest.mark.parametrize(
    ("mechanism", "cause"), [("AWS_MSK_IAM", "botocore"), ("OAUTHBEARER", "sasl_oauth_token_file")]
)
def test_what_a_mechanism_lacks_is_named(monkeypatch, mechanism, cause):
    monkeypatch.setattr(sasl, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=cause):
        sasl.login_options({"sasl_mechanism": mechanism})


@pytest.mark.parametrize("version", [(2, 4), (2, 5)])
def test_a_broker_that_cannot_fence_by_group_gets_a_warning(caplog, version):
    apis = {ApiKey(key): span for key, span in BROKER_API_VERSIONS[version].items()}
    check_fencing(SimpleNamespace(api_versions=lambda: apis))
    assert ("may come out twice" in caplog.text) == (version < (2, 5))
