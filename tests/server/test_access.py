import socket
import subprocess
import sys

import pytest

from htc_gym import InputError
from htc_gym.server.access import MAX_BODY_BYTES, MAX_UPLOAD_BYTES, Access
from tests.helpers import refuse
from tests.server.servers import in_thread

TOKEN = "a-long-enough-secret"


def status(access, path="/v1/jobs", **headers):
    refusal = access.refusal("GET", path, {name.replace("_", "-"): value for name, value in headers.items()})
    return refusal.status if refusal else 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "review.example.org", "localhost.example.org"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(InputError, match="needs a token"):
        Access(host)
    access = Access(host, TOKEN)
    assert status(access, host="192.0.2.1:8000") == 401
    assert status(access, host="192.0.2.1:8000", authorization=f"Bearer {TOKEN}") == 200
    assert status(access, host="other.example.org", authorization=f"Bearer {TOKEN}") == 403


def test_the_command_refuses_before_it_listens(monkeypatch):
    monkeypatch.delenv("HTC_GYM_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    refuse("needs a token", "serve", "run", "--host", "0.0.0.0")
    refuse("needs a token", "serve", "run", "--allow-host", "review.example.org")
    refuse("16 or more", "serve", "run", "--host", "0.0.0.0", "--token", "short")
    refuse("with no port", "serve", "run", "--allow-host", "example.org:80", "--token", TOKEN)


def test_a_name_behind_a_proxy_can_be_allowed():
    access = Access("127.0.0.1", TOKEN, ["Review.example.org"])
    headers = {"host": "review.example.org", "authorization": f"bearer {TOKEN}"}
    assert status(access, **headers, origin="https://review.example.org") == 200
    assert status(access, **headers, origin="https://example.org") == 403


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_answers_to_its_own_names(host):
    assert status(Access(), host=host) == 200


@pytest.mark.parametrize("host", ["", "example.org", "127.0.0.1.example.org", "localhost:1@example.org", "192.0.2.1"])
def test_loopback_answers_to_no_other_name(host):
    assert status(Access(), "/", host=host) == 403


@pytest.mark.parametrize(
    ("header", "value", "cause"),
    [
        ("Host", "example.org", "Host"),
        ("Origin", "http://example.org", "Origin"),
        ("Origin", "http://127.0.0.1:1", "Origin"),
        ("Origin", "null", "Origin"),
        ("Sec-Fetch-Site", "same-site", "another site"),
    ],
)
def test_a_page_from_elsewhere_can_neither_read_nor_change(server, header, value, cause):
    for method in ("GET", "POST", "OPTIONS"):
        reply = server.request(method, "/v1/jobs?name=a.txt", content=b"w1 w2", headers={header: value})
        assert (reply.status_code, cause in reply.json()["detail"]) == (403, True)
        assert "access-control-allow-origin" not in reply.headers
    assert server.call("GET", "jobs", headers={"Origin": server.url.rstrip("/")}) == {"jobs": []}
    assert "frame-ancestors 'none'" in server.get("/").headers["content-security-policy"]


def test_a_token_guards_every_route_but_health(asking_run, tmp_path):
    with in_thread(asking_run, tmp_path / "store", Access(token=TOKEN)) as server:
        paths = server.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        let_in = [path for method, path in routes if server.request(method, path.format(job=1)).status_code != 401]
        assert (let_in, len(routes) > 15) == (["/health"], True)
        assert server.get("/v1/jobs", headers={"Authorization": "Bearer é".encode()}).status_code == 401
        assert server.get("/v1/jobs", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_no_route_takes_a_path(server, tmp_path):
    for name in (str(tmp_path / "a.txt"), "../a.txt", "..\\a.txt"):
        reply = server.post("/v1/jobs", params={"name": name}, content=b"w1")
        assert (reply.status_code, "not a path" in reply.text) == (422, True)
    assert [server.get(f"/page/{name}").status_code for name in ("main.js", "..%2Fapp.py")] == [200, 404]


@pytest.mark.parametrize(("path", "limit"), [("predict", MAX_BODY_BYTES), ("jobs?name=a", MAX_UPLOAD_BYTES)])
def test_a_body_that_is_too_large_is_refused_before_it_is_sent(server, path, limit):
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as connection:
        connection.sendall(
            f"POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("path", ["predict", "jobs?name=a.txt"])
def test_a_body_in_chunks_is_cut_off_at_the_limit(server, path, monkeypatch):
    monkeypatch.setattr("htc_gym.server.app.MAX_BODY_BYTES", 1000)
    monkeypatch.setattr("htc_gym.server.app.MAX_UPLOAD_BYTES", 1000)
    reply = server.post(f"/v1/{path}", content=iter([b" " * 600] * 2))
    assert (reply.status_code, "1,000 bytes" in reply.json()["detail"]) == (413, True)


def test_fastapi_is_loaded_only_to_serve_and_its_absence_is_explained():
    code = """import sys, htc_gym.cli
assert not {'fastapi', 'starlette', 'uvicorn'} & set(sys.modules)
sys.modules['fastapi'] = None
htc_gym.cli.main(['serve', 'run'])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, 'pip install "htc-gym[serve]"' in done.stderr) == (2, True)


def test_a_port_in_use_is_named(server):
    refuse(f"cannot listen on 127.0.0.1, port {server.base_url.port}", "serve", "run", "--port", server.base_url.port)
