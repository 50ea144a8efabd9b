"""The kubelet's part, played by writing pods' status. The API server itself is real."""

import ssl
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from harness.processes import until

PODS = "/api/v1/namespaces/rackfit-tasks/pods"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def status_of(phase, **state):
    # A merge patch keeps what it does not name, and the state is in a list, which it replaces.
    container = {"name": "task", "state": state, "image": "", "imageID": "", "ready": False}
    return {"phase": phase, "containerStatuses": [container | {"restartCount": 0}]}


def exited(code, reason=""):
    ended = {"exitCode": code, "reason": reason or ("Error" if code else "Completed")}
    return status_of("Failed" if code else "Succeeded", terminated=ended | {"finishedAt": now()})


class Kubelet:
    def __init__(self, api, stack):
        self._api, self.logs, self._ended = api, {}, set()
        kubelet = self

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                name, sent = urlsplit(self.path).path.split("/")[3], 0
                self.send_response(200)
                self.end_headers()
                while True:
                    is_last = "follow=true" not in self.path or name in kubelet._ended
                    sent += self.wfile.write(kubelet.logs.get(name, b"")[sent:])
                    if is_last:
                        return
                    time.sleep(0.05)

            def log_message(self, *_):
                pass

        server, tls = (
            ThreadingHTTPServer(("127.0.0.1", 0), Logs),
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        )
        tls.load_cert_chain(api.cert, api.key)
        server.socket, self.port = tls.wrap_socket(server.socket, True), server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)

    def pods(self, task=None, attempt=1):
        def is_wanted(pod):
            notes = pod["metadata"]["annotations"]
            return not task or (notes["rackfit/task"], notes["rackfit/attempt"]) == (
                task,
                str(attempt),
            )

        return list(filter(is_wanted, self._api.call("GET", PODS)["items"]))

    def await_pods(self, task, count=1, attempt=1):
        until(lambda: len(self.pods(task, attempt)) == count)
        return self.pods(task, attempt)

    def write(self, pod, status):
        name = pod["metadata"]["name"]
        self._api.call("PATCH", f"{PODS}/{name}/status", {"status": status})
        if status["phase"] in ("Succeeded", "Failed"):
            self._ended.add(name)

    def run(self, pod):
        self.write(pod, status_of("Running", running={"startedAt": now()}))

    def await_deletion(self, pod):
        """Gives its grace."""
        path = f"{PODS}/{pod['metadata']['name']}"
        until(lambda: "deletionTimestamp" in self._api.call("GET", path)["metadata"])
        return self._api.call("GET", path)["metadata"]["deletionGracePeriodSeconds"]

    def confirm_deletion(self, pod):
        grace_s = self.await_deletion(pod)
        self.write(pod, exited(143))
        self._api.call("DELETE", f"{PODS}/{pod['metadata']['name']}?gracePeriodSeconds=0")
        return grace_s
