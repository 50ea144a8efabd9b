"""`top`, and the web server of a pool that has identity off, on a real broker."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import asynccontextmanager

import httpx
import pytest

import rackfit
from harness.browser import web
from harness.processes import RACKFIT
from rackfit.web.app import make_app
from rackfit.web.backend import open_backend
from rackfit.web.options import WebOptions

MARKUP = "<img src=x onerror=alert(1)>&amp;\x1b[2J[red]"


@pytest.fixture(scope="module")
def client(cluster, daily_pool):
    """Two nodes, a quota that is spent, one task that waits for it, and sixty that cannot fit."""
    with rackfit.Client(daily_pool, bootstrap=cluster.bootstrap) as opened:
        opened.report_nodes(
            rackfit.node("big", cpus=64, memory="512Gi", gpus=4, gpu_model="a100"),
            rackfit.node("<b>small</b>", cpus=8, memory="32Gi", gpus=1, gpu_model="<i>t4"),
        )
        opened.add_qos(f"<u>{daily_pool}", GrpTRES="gres/gpu=2")
        asks = {"qos": f"<u>{daily_pool}", "gpus": 2, "user": "<s>lab"}
        opened.submit_many(
            [
                rackfit.task("first", **asks),
                rackfit.task(MARKUP, **asks),
                *(rackfit.task(f"huge-{number}", cpus=999) for number in range(60)),
            ]
        )
        yield opened


@pytest.fixture(scope="module")
def url(cluster, daily_pool, client, tmp_path_factory):
    with web(cluster.bootstrap, daily_pool, tmp_path_factory.mktemp("web")) as server:
        yield server.url


def test_top_shows_the_pool_in_a_pipe_and_on_a_terminal(cli, cluster, daily_pool, client):
    where = f"--bootstrap={cluster.bootstrap}", f"--pool={daily_pool}"
    shown = json.loads(cli("top", "--once", "--json", *where).stdout)
    assert (shown["waiting"], shown["fleet"]["card_milli_used"]["a100"]) == (61, 2000)
    assert [row["fraction"] for row in shown["quotas"] if daily_pool in row["qos"]] == [1]
    assert "\\x1b[2J[red]" in cli("top", *where).stdout

    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "40"}
    command = [*RACKFIT, "top", "--interval=0.1", *where]
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.PIPE, env=variables) as top:
        os.close(theirs)

        def read_until(text, screen=b""):
            while text not in screen:
                screen += os.read(ours, 65536)

        read_until(b"61 waiting")
        client.submit(rackfit.task("passing", cpus=999))
        read_until(b"62 waiting")
        client.cancel("passing")
        top.send_signal(signal.SIGINT)
        read_until(b"\x1b[?1049l")  # The screen is given back.
        assert (top.wait(), top.stderr.read()) == (130, b"")
    os.close(ours)


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/healthz", {}, 200),
        ("/data/tasks", {"method": "POST"}, 405),
        ("/data/tasks", {"headers": {"Host": "elsewhere.example"}}, 400),
        ("/data/tasks?start=-1", {}, 400),
        ("/data/nodes?search=" + "x" * 201, {}, 400),
    ],
    ids=range(5),
)
def test_the_server_only_reads_and_only_for_its_own_name(url, path, options, status):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = direct.open(urllib.request.Request(url + path, **options))
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        assert response.status == status
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_the_routes_of_the_first_page_still_answer(url, client, daily_pool):
    with httpx.Client(base_url=f"{url}/data", trust_env=False, timeout=60) as http:

        def get(route, **query):
            return http.get(route, params=query).raise_for_status().json()

        assert get("overview")["pool"] == daily_pool
        assert [row[0] for row in get("nodes", search="a100")] == ["big"]
        unchanged = {"If-None-Match": http.get("nodes").headers["ETag"]}
        assert http.get("nodes", headers=unchanged).status_code == 304
        assert [row["task"] for row in get("tasks", node="big")["rows"]] == ["first"]
        assert "<s>lab: first" in (told := get("why", task=MARKUP))["text"]
        assert get("why", task=MARKUP, gist=told["gist"]) is None
        assert "raise GrpTRES gres/gpu" in get("fixes", task=MARKUP)["text"]


def test_with_identity_off_nothing_is_written_unless_a_flag_allows_it(url, client):
    with httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=60) as http:
        for refused in http.post("tasks", json={"name": "new"}), http.post("tasks/first/cancel"):
            assert (refused.status_code, refused.json()["reason"]) == (403, "ReadOnly")
            assert "--allow-writes" in refused.json()["error"]
        assert http.get("whoami").json() == {"identity": False, "user": "", "roles": []}
    assert client.status("first").state == rackfit.State.PLACED


@asynccontextmanager
async def writable(cluster, pool):
    """As if it listened on every address, where it answers to any name."""
    async with open_backend(cluster, cluster.pool(pool), WebOptions(allow_writes=True)) as backend:
        transport = httpx.ASGITransport(make_app(backend, ["*"]))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost:1") as http:
            yield http


async def test_no_other_site_can_make_a_browser_write(cluster, daily_pool, client):
    rebound = {"Host": "other.example:1", "Origin": "http://other.example:1"}
    foreign = [
        ({"Sec-Fetch-Site": "cross-site", "Origin": "http://other.example"}, "CrossSite"),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://localhost:2"}, "CrossSite"),
        ({"Origin": "http://localhost:2"}, "CrossSite"),
        ({"Origin": "null"}, "CrossSite"),
        (rebound | {"Sec-Fetch-Site": "same-origin"}, "UnknownHost"),
    ]
    async with writable(cluster, daily_pool) as http:
        for headers, reason in foreign:
            for refused in (
                await http.post("/api/v1/tasks", json={"name": "mine"}, headers=headers),
                await http.post("/api/v1/tasks/first/cancel", headers=headers),
                await http.get("/api/v1/tasks/first/output", headers=headers),
            ):
                assert (refused.status_code, refused.json()["reason"]) == (403, reason)
        as_a_form = {"content": '{"name": "mine"}', "headers": {"Content-Type": "text/plain"}}
        assert (await http.post("/api/v1/tasks", **as_a_form)).status_code == 400
        assert (await http.get("/api/v1/tasks/mine")).status_code == 404
        assert (await http.get("/api/v1/tasks/first", headers=rebound)).json()["state"] == "PLACED"

        own = {"Origin": "http://localhost:1"}
        sent = await http.post("/api/v1/tasks", json={"name": "mine", "cpus": 999}, headers=own)
        assert (sent.json()["state"], sent.json()["user"]) == ("QUEUED", "")
        ended = await http.post("/api/v1/tasks/mine/cancel", headers={"Host": "127.0.0.1:1"})
        assert ended.json()["state"] == "CANCELLED"


async def test_a_stream_past_the_limit_is_refused(cluster, daily_pool, monkeypatch):
    monkeypatch.setattr("rackfit.web.api.streams.MOST_STREAMS", 1)
    async with writable(cluster, daily_pool) as http:
        both = await asyncio.gather(*(http.get("/api/v1/changes?timeout=1") for _ in range(2)))
        assert sorted(each.status_code for each in both) == [200, 429]
        assert (await http.get("/api/v1/changes?timeout=0.1")).status_code == 200
