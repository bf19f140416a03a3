"""A daemon with TLS and tokens, set up and used as docs/fleet.md says."""

import base64
import contextlib
import json
import os
import shlex
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.cli import attempt, background, reserved_address, wait_until, whet

GUARDS = ("--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tokens", "tokens")


@pytest.fixture(autouse=True)
def credentials(private_environment, monkeypatch, tmp_path):
    for name in ("WHET_CA", "WHET_TOKEN", "WHET_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WHET_CORE_CLAIMS", str(tmp_path / "cores"))
    subprocess.run(
        shlex.split(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=whet"
            " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout key.pem -out cert.pem"
        ),
        capture_output=True,
        check=True,
    )
    for role in ("read", "submit", "worker"):
        done = attempt("token", "add", role, "--role", role, "--tokens", "tokens")
        assert done.returncode == 0, done.stderr
        Path(f"{role}.token").write_text(done.stdout)


def token(role):
    return Path(f"{role}.token").read_text().strip()


def acting_as(role):
    return ("--ca", "cert.pem", "--token-file", f"{role}.token")


def logged(log="serve.log"):
    return [json.loads(line) for line in Path(log).read_text().split("\n")[:-1]]


@contextlib.contextmanager
def daemon(*flags, listen="127.0.0.1:0"):
    """Gives the line of the log that says where the daemon is."""

    def serving():
        return [line for line in logged() if line["message"] == "serving"]

    arguments = ("--db", "records.db", "--listen", listen, "--http", "127.0.0.1:0", *flags)
    with background(Path("serve.log"), "serve", *arguments) as process:
        wait_until(serving, "the daemon")
        yield serving()[0]
    assert process.returncode == 0


def fetch(address, path, authorization=""):
    context = ssl.create_default_context(cafile="cert.pem")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    request = urllib.request.Request(f"https://{address}{path}")
    if authorization:
        request.add_header("Authorization", authorization)
    try:
        with opener.open(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def a_worker(server):
    core = max(os.sched_getaffinity(0))
    return background(Path("worker.log"), "worker", *server, *acting_as("worker"), "--cores", core)


def test_a_guarded_fleet_tunes_and_is_scraped(layer, monkeypatch):
    with daemon(*GUARDS) as serving:
        server = ("--server", serving["address"])
        with a_worker(server):
            assert whet("tune", layer, *server, *acting_as("submit"), "--trials", 3)["trials"] == 3
        monkeypatch.setenv("WHET_CA", "cert.pem")
        monkeypatch.setenv("WHET_TOKEN", token("read"))
        whet("lookup", layer, *server, "--require-tuned")
        refused = attempt("tune", layer, *server)
        assert refused.returncode == 1
        assert "has the role read, and this needs submit" in refused.stderr

        assert fetch(serving["http"], "/healthz")[0] == 200
        assert fetch(serving["http"], "/metrics")[0] == 401
        assert fetch(serving["http"], "/metrics", f"Bearer {token('worker')}")[0] == 403
        _, metrics = fetch(serving["http"], "/metrics", f"Bearer {token('read')}")
        assert "\nwhet_trials_total 3\n" in metrics
        login = base64.b64encode(f"me:{token('read')}".encode()).decode()
        assert fetch(serving["http"], "/", f"Basic {login}")[0] == 200

        assert attempt("token", "revoke", "read", "--tokens", "tokens").returncode == 0
        assert "revoked" in attempt("status", *server).stderr
        assert fetch(serving["http"], "/", f"Basic {login}")[0] == 401

    messages = [line["message"] for line in logged()]
    assert "refused a call" in messages
    assert messages[-1] == "stopped"
    said = Path("serve.log").read_text() + Path("worker.log").read_text() + refused.stderr
    assert not any(token(role) in said for role in ("read", "submit", "worker"))


def test_tune_on_a_guarded_file_says_what_to_do(layer):
    tune = ("tune", layer, "--db", "records.db", "--detach")
    with daemon(*GUARDS):
        assert "give --ca FILE and --token-file FILE" in attempt(*tune).stderr
        assert "needs a token with the role" in attempt(*tune, "--ca", "cert.pem").stderr
        assert whet(*tune, *acting_as("submit"))["state"] == "queued"
        status = attempt("status", "--db", "records.db", *acting_as("read"))
        assert "waiting for a worker" in status.stdout


def test_a_watcher_outlives_a_restart(layer):
    with reserved_address() as address:
        server = ("--server", address)
    submitter = (*server, *acting_as("submit"))
    log = Path("watch.log")
    with contextlib.ExitStack() as stack:
        with daemon(*GUARDS, listen=address):
            job = whet("tune", layer, *submitter, "--trials", 2, "--detach")["job"]
            watcher = stack.enter_context(background(log, "job", "watch", job, *submitter))
            wait_until(lambda: "waiting for a worker" in log.read_text(), "the watcher")
        with daemon(*GUARDS, listen=address), a_worker(server):
            assert watcher.wait(60) == 0
    assert "lost the server" in log.read_text()
    assert f"job {job} done" in log.read_text()


@pytest.mark.parametrize("port", ["--listen", "--http"])
def test_an_open_address_without_guards_is_refused_and_leaves_no_database(port):
    done = attempt("serve", "--db", "records.db", port, "0.0.0.0:0")
    assert done.returncode == 2
    assert "needs TLS and tokens" in done.stderr
    assert not list(Path().glob("records.db*"))


def test_bad_credentials_are_named_but_a_token_is_never_repeated():
    for flags, cause in [
        (("--token-file", token("read")), "give its path"),
        (("--token-file", "cert.pem"), "cert.pem does not hold a token"),
        (("--ca", "read.token"), "read.token holds no certificate"),
        (("--ca", "missing"), "missing: No such file"),
    ]:
        done = attempt("status", "--server", "unix:nobody", *flags)
        assert done.returncode == 2
        assert cause in done.stderr
        assert token("read") not in done.stderr
