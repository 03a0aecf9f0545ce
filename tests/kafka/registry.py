"""Schema Registries on loopback: a stand-in for the documented API, or a real Apicurio, behind the same front."""

import io
import json
import struct
import subprocess
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import fastavro
import requests

from benchmarks.broker import LOCAL_KAFKA, free_port
from tests.helpers import get, wait_for


def record(name="Reading", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": kind} for each, kind in fields.items()]}


def logical(kind, name, /, **attributes):
    return {"type": kind, "logicalType": name, **attributes}


def framed(id, data=b""):
    return struct.pack(">bI", 0, id) + data


def encoded(schema, value):
    fastavro.schemaless_writer(data := io.BytesIO(), schema, value)
    return data.getvalue()


class StandIn:
    """Answers as Confluent's API reference says."""

    def __init__(self):
        self.entries, self.subjects = {}, {}

    def register(self, subject, entry):
        """Each context counts its own ids."""
        context = subject[: subject.rfind(":") + 1]
        id = 1 + sum(own == context for own, _ in self.entries)
        self.entries[context, id] = self.subjects[subject] = {"subject": subject, "version": 1, "id": id, **entry}
        return id

    def guid(self, id):
        return uuid.uuid5(uuid.NAMESPACE_OID, self.entries["", id]["schema"])

    def by_id(self, id, subject):
        named = (
            each for (context, own), each in self.entries.items() if (own, each["subject"]) == (id, context + subject)
        )
        return next(named, self.entries.get(("", id)))

    def answer(self, path):
        match urlsplit(path).path.split("/")[1:]:
            case ["schemas", "types"]:
                return 200, ["JSON", "PROTOBUF", "AVRO"]
            case ["schemas", "ids", id] if int(id) < 2**31:
                found, code = self.by_id(int(id), *parse_qs(urlsplit(path).query).get("subject", [""])), 40403
            case ["schemas", "guids", guid]:
                own = (
                    each for (context, id), each in self.entries.items() if not context and str(self.guid(id)) == guid
                )
                found, code = next(own, None), 40403
            case ["subjects", subject, "versions", "1"]:
                found, code = self.subjects.get(unquote(subject)), 40401
            case _:
                found, code = None, 404
        return (200, found) if found else (404, {"error_code": code, "message": "Not found"})


class Apicurio:
    """The real one, through its Confluent-compatible API."""

    def __init__(self, port):
        self.url, self.session = f"http://127.0.0.1:{port}/apis/ccompat/v7", requests.Session()
        self.session.trust_env = False

    def register(self, subject, entry):
        response = self.session.post(f"{self.url}/subjects/{quote(subject, safe='')}/versions", json=entry)
        assert response.ok, response.text
        return response.json()["id"]

    def answer(self, path):
        response = self.session.get(self.url + path)
        return response.status_code, response.json()


@contextmanager
def apicurio(log):
    script, port = LOCAL_KAFKA.with_name("local-registry"), free_port()
    subprocess.run([script, "--fetch"], check=True)
    with log.open("wb") as output, subprocess.Popen([script, str(port)], stdout=output, stderr=output) as process:
        try:
            wait_for(lambda: process.poll() is not None or get(port, "/apis/ccompat/v7/schemas/types")[0] == 200)
            assert process.poll() is None, log.read_text()
            yield Apicurio(port)
        finally:
            process.kill()


class Front(ThreadingHTTPServer):
    """Passes requests to a registry, and notes them. A `fault` is a status and a body to give instead, or "hang"."""

    def __init__(self, backend, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.backend, self.url = backend, f"http://127.0.0.1:{self.server_port}"
        self.fault, self.authorization, self.paths = None, None, []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def register(self, schema, subject=None, references=None, **entry):
        """Its id. `references` has the subject of each name."""
        entry["schema"] = schema if entry else json.dumps(schema)
        if references:
            entry["references"] = [{"name": name, "subject": each, "version": 1} for name, each in references.items()]
        return self.backend.register(subject or uuid.uuid4().hex, entry)

    def messages(self, schema, values):
        id, parsed = self.register(schema), fastavro.parse_schema(schema)
        return [framed(id, encoded(parsed, value)) for value in values]

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        front = self.server
        front.paths.append(self.path)
        if (fault := front.fault) == "hang":
            front.released.wait(60)
            return
        if front.authorization not in (None, self.headers["Authorization"]):
            fault = 401, {"error_code": 401, "message": "Unauthorized"}
        status, body = fault or front.backend.answer(self.path)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass
