"""The HTTP API of a pool that has identity on, on a real broker, with a real agent."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import suppress
from urllib.parse import quote

import httpx
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies

import rackfit
from harness.lab import ON_HOST, RUNNER, fill
from harness.processes import until
from rackfit.live.history import Search
from rackfit.live.recent_history import RecentHistory
from tests.support.pages import assert_printed, session
from tests.support.sizes import THOROUGH, sized


@pytest.fixture(scope="module")
def http(lab):
    with httpx.Client(base_url=f"{lab.url}/api/v1", trust_env=False, timeout=60) as client:
        until(lambda: client.get("nodes/host").is_success)
        yield client


@pytest.fixture(scope="module")
def get(lab, http):
    """Of the pool when it is in use."""
    fill(lab.client)
    until(lambda: len(http.get("history?task=sweep").json()["items"]) == 2)
    return lambda path, **query: http.get(path, params=query).raise_for_status().json()


@pytest.fixture
def post(lab, http):
    def send(user, path, /, **fields):
        headers = {"Authorization": f"Bearer {lab.key.token(user)}"} if user else {}
        return http.post(path, headers=headers, json=fields or None)

    return send


def refusal(response):
    return response.status_code, response.json()["reason"]


def all_pages(get, path, **query):
    page = get(path, **query)
    yield from page["items"]
    while page["next"] is not None:
        page = get(path, cursor=page["next"], **query)
        yield from page["items"]


def events(lines):
    """Each one's id and data."""
    for line in lines:
        if line.startswith("id: "):
            yield line.removeprefix("id: "), json.loads(next(lines).removeprefix("data: "))


def test_the_examples_in_the_docs(lab, http):
    """First, while the agent's node is the only one."""
    variables = {
        "API": f"{lab.url}/api/v1",
        "RACKFIT_TOKEN": lab.key.token(RUNNER),
        "no_proxy": "*",
    }
    steps = list(session("docs/api.md"))
    assert sum("curl " in command for command, _ in steps) >= 8
    for command, shown in steps:
        shell = ["bash", "-o", "pipefail", "-c", command]
        assert_printed(shown, subprocess.check_output(shell, env=os.environ | variables, text=True))


def test_the_placer_judges_the_callers_token_and_never_the_servers(lab, http, get, post):
    anonymous = post(None, "tasks", name="guarded", cpus=999)
    assert refusal(anonymous) == (401, "Unauthenticated")
    assert anonymous.headers["WWW-Authenticate"] == "Bearer"
    assert refusal(post("ann", "tasks", name="guarded", user="bob")) == (403, "Forbidden")
    assert post("ann", "tasks", name="guarded", cpus=999).json()["user"] == "ann"
    for action in "hold", "release", "requeue", "cancel":
        assert refusal(post(None, f"tasks/guarded/{action}")) == (401, "Unauthenticated")
        assert refusal(post("bob", f"tasks/guarded/{action}")) == (403, "Forbidden")
    assert get("tasks/guarded")["reason"] == "NoNodeFits"

    def whoami(token):
        return http.get("whoami", headers={"Authorization": f"Bearer {token}"})

    assert whoami(lab.key.token("olga", roles=["operator"])).json()["roles"] == ["operator"]
    assert "expired" in whoami(lab.key.token("ann", exp=1)).json()["error"]
    assert whoami("x" * 20_000).status_code == 400
    assert not any(token in lab.server.output() for token in lab.key.issued)


@pytest.mark.parametrize("name", ["plain", "a/why?x=%2F#\u202e \n<b>", ".."])
def test_each_change_is_there_for_the_next_question(http, get, post, name):
    path = f"tasks/{'=..' if name == '..' else quote(name, safe='')}"

    def after(action):
        answer, asked = post("ann", f"{path}/{action}").json(), get(path)
        assert (answer["state"], answer["reason"]) == (asked["state"], asked["reason"])
        return asked["state"], asked["reason"], asked["attempt"]

    sent = post("ann", "tasks", name=name, cpus=999).json()
    assert (sent["task"], sent["state"], get(path)["task"]) == (name, "QUEUED", name)
    assert post("ann", "tasks", name=name, cpus=999).json()["queued_at"] == sent["queued_at"]
    assert refusal(post("ann", "tasks", name=name, cpus=998)) == (409, "Conflict")
    assert after("hold") == ("QUEUED", "JobHeldUser", 1)
    assert after("release") == ("QUEUED", "NoNodeFits", 1)
    assert after("cancel")[0] == "CANCELLED"
    assert after("requeue") == ("QUEUED", "NoNodeFits", 2)
    until(lambda: [each["state"] for each in get(path)["earlier_attempts"]] == ["CANCELLED"])


def test_each_address_of_the_console_finds_its_files(lab, http):
    for path in "", "tasks", "history", "fleet", "accounts", "me", "nodes/a%2Fb", "users/a?x=/":
        page = http.get(f"{lab.url}/{path}").raise_for_status()
        assert page.url.join(re.search('<base href="(.*)">', page.text)[1]) == f"{lab.url}/"
    assert http.get(f"{lab.url}/elsewhere").status_code == 404


def test_bad_input_is_told_what_is_wrong(http, get, post):
    for fields, words in (
        ({"memory": "512"}, "needs a unit"),
        ({"gpu": 1}, "'gpu' in the body"),
        ({"env": ["HOME"]}, "'env' in the body"),  # The command would give its own host's value.
        ({"chdir": "~"}, "'chdir' in the body"),
    ):
        refused = post("ann", "tasks", name="bad", **fields)
        assert refusal(refused) == (400, "InvalidRequest")
        assert words in refused.json()["error"]
    assert refusal(post("ann", "tasks", name="bad", qos="none")) == (422, "InvalidQOS")
    assert refusal(post("ann", "tasks/bad/requeue")) == (409, "Refused")
    assert post("ann", "tasks", name="bad", script="x" * (1 << 20)).status_code == 413
    assert refusal(post("ann", "tasks/none/cancel")) == (404, "NotFound")
    for path in "tasks/none", "tasks/none/why", "nodes/none", "accounts/none", "changes?task=none":
        assert refusal(http.get(path)) == (404, "NotFound")
    for path in "tasks?limit=0", "tasks?node=a[", "history?state=odd", "usage?by=colour":
        assert refusal(http.get(path)) == (400, "InvalidRequest")


def test_a_script_runs_and_only_its_user_reads_its_output_as_it_comes(lab, http, post, open_folder):
    script = 'echo "$1 $WORD"; until [ -e "$GO" ]; do sleep 0.05; done; echo last; exit 3'
    env = {"WORD": "secret", "GO": str(open_folder / "go")}
    post(RUNNER, "tasks", name="talk", script=script, command=["first"], env=env, **ON_HOST)
    own, other = ({"Authorization": f"Bearer {lab.key.token(user)}"} for user in (RUNNER, "bob"))
    with http.stream("GET", "tasks/talk/output?follow=true", headers=own) as output:
        lines = output.iter_lines()
        assert next(lines) == "first secret"
        assert refusal(http.get("tasks/talk/output", headers=other)) == (403, "Forbidden")
        assert refusal(http.get("tasks/talk/output")) == (401, "Unauthenticated")
        (open_folder / "go").touch()
        assert list(lines) == ["last"]
    assert http.get("tasks/talk/output?tail=5", headers=own).text == "last\n"
    until(lambda: http.get("tasks/talk").json()["exit_code"] == 3)
    assert "secret" not in http.get("tasks/talk").text


def test_the_stream_has_each_change_once_and_can_be_resumed(lab, http, post):
    with http.stream("GET", "changes") as stream:
        post("ann", "tasks", name="watched", cpus=999)
        lab.client.status("watched")  # Its answer is no change.
        post("ann", "tasks/watched/hold")
        post("ann", "tasks/watched/cancel")
        seen = events(stream.iter_lines())
        first, *rest = (next(seen) for _ in range(3))
    assert [(each["revision"], each["state"]) for _, each in (first, *rest)] == [
        (1, "QUEUED"),
        (2, "QUEUED"),
        (3, "CANCELLED"),
    ]
    with http.stream("GET", "changes", headers={"Last-Event-ID": rest[0][0]}) as stream:
        assert next(events(stream.iter_lines())) == rest[1]

    post("ann", "tasks/watched/requeue")
    with http.stream("GET", "changes?task=watched") as stream:
        post("ann", "tasks/watched/cancel")
        states = [(each["attempt"], each["state"]) for _, each in events(stream.iter_lines())]
    assert states == [(2, "QUEUED"), (2, "CANCELLED")]


def test_every_list_is_paged_and_agrees_with_its_command(lab, get, cli):
    def printed(*words):
        lines = cli(*words, *lab.where, "--json").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def pick(rows, *keys):
        return [[row[key] for key in keys] for row in rows]

    keys = "task", "state", "reason", "position", "nodes", "asks", "queued_at"
    assert pick(all_pages(get, "tasks", limit=7), *keys) == pick(printed("queue"), *keys)
    assert list(all_pages(get, "nodes", limit=4)) == printed("nodes")
    keys = "name", "parent", "guaranteed", "used", "borrowed", "lent"
    assert pick(all_pages(get, "accounts", limit=1), *keys) == pick(printed("accounts"), *keys)
    history = list(all_pages(get, "history", limit=1, account="lab"))
    assert history == printed("history", "--account=lab")[::-1] != []
    usage = list(all_pages(get, "usage", by="account,user", limit=2))
    keys = "account", "user"
    assert pick(usage, *keys) == pick(printed("usage", "--by=account,user"), *keys)
    assert all(row["cpu_hours"] > 0 and "qos" not in row for row in usage if row["account"])
    assert pick(get("reservations", node="h100-01")["items"], "name") == [["firmware"]]
    assert get("reservations", node="host")["items"] == []


def test_a_task_tells_of_its_array_its_dependencies_and_why_it_waits(get):
    (array,) = get("tasks", search="sweep", fold=True)["items"]
    assert array["elements"] == {"QUEUED": 22, "PLACED": 6, "FINISHED": 1, "FAILED": 1}
    elements = list(all_pages(get, "tasks/sweep/elements", limit=12))
    assert [each["task"] for each in elements] == [f"sweep_{n}" for n in range(30)]
    assert (elements[1]["exit_code"], get("tasks/sweep")["dependants"]) == (3, ["report"])
    waits_for = {"task": "sweep", "on": "ended", "state": "RUNNING", "met": None}
    assert get("tasks/report")["after"] == [waits_for]

    assert get("tasks/fine-tune/why")["fixes"] is None
    told = get("tasks/fine-tune/why", fixes=True)
    assert (told["limits"][0]["used"], bool(told["estimated_start"])) == (1.5, True)
    assert [step["value"] for fix in told["fixes"] for step in fix["steps"]] == [4]


async def test_history_that_is_not_in_memory_is_read_a_stretch_at_a_time(lab, cluster, get):
    ended = [each["task"] for each in all_pages(get, "history")]
    history = RecentHistory(cluster, "default", kept=2)
    following = asyncio.create_task(history.follow())
    while history.end is None:
        await asyncio.sleep(0.02)
    pages = [await history.page(Search(lambda each: not each.counts), 100)]
    while pages[-1].before is not None:
        pages.append(
            await history.page(Search(lambda each: not each.counts), 100, pages[-1].before)
        )
    following.cancel()
    with suppress(asyncio.CancelledError):
        await following
    assert [each.task for page in pages for each in page.attempts] == ended
    assert max(len(page.attempts) for page in pages) <= 2


def test_open_pages_share_an_answer_until_the_next_edition(lab, http, get):
    def edition():
        return http.get(f"{lab.url}/data/pulse").json()["edition"]

    def waited(**headers):
        return http.get("tasks/fine-tune", headers=headers).json()["wait_seconds"]

    def is_shared():
        return waited(**{"Rackfit-Edition": (name := edition())}) == waited(
            **{"Rackfit-Edition": name}
        )

    until(is_shared)
    old = {"Rackfit-Edition": edition()}
    shared = waited(**old)
    assert waited() > shared
    lab.client.submit(rackfit.task("news", cpus=999))
    until(lambda: edition() != old["Rackfit-Edition"])
    assert waited(**old) > shared


def test_generated_requests_get_only_what_the_document_promises(lab, http, get):
    """Last, since it changes the pool at random."""
    import schemathesis  # It takes seconds, which only the worker that gets here need spend.
    from schemathesis.specs.openapi import checks

    schema = schemathesis.openapi.from_dict(http.get(f"{lab.url}/api/openapi.json").json())
    modes = schemathesis.GenerationMode
    token = {"Authorization": f"Bearer {lab.key.token('olga', roles=['operator'])}"}
    promises = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    known = {"tasks": "fine-tune", "nodes": "a100-05", "accounts": "lab"}
    operations, succeeded = [each.ok() for each in schema.get_all_operations()], set()
    for operation in operations:
        cases = strategies.one_of([operation.as_strategy(generation_mode=each) for each in modes])

        @settings(
            max_examples=sized(8, 60),
            derandomize=not THOROUGH,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, strategies.booleans())
        def send(case, is_random):
            if "name" in (case.path_parameters or ()) and not is_random:
                case.path_parameters["name"] = known[case.path.split("/")[3]]
            if case.path.endswith(("changes", "output")):
                case.query = {**(case.query or {}), "timeout": 0.01}
            response = case.call(base_url=lab.url, headers=token)
            case.validate_response(response, checks=promises)
            if response.status_code == 200:
                succeeded.add(case.operation.label)

        send()
    assert len(operations) == 19
    assert {each.label for each in operations} - succeeded <= {"GET /api/v1/tasks/{name}/output"}
