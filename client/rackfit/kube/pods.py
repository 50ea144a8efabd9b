"""What is known of one of the executor's own pods, and how its end is to be told."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Final, NamedTuple

from rackfit.importers.trees import Tree
from rackfit_proto import Finish

OWNER: Final = "rackfit/owner"
RUN: Final = "rackfit/run"
TASK: Final = "rackfit/task"
ATTEMPT: Final = "rackfit/attempt"
USER: Final = "rackfit/user"
ACCOUNT: Final = "rackfit/account"
VERDICT: Final = "rackfit/verdict"
FINALIZER: Final = "rackfit/report"

_PULLING: Final = ("ErrImagePull", "ImagePullBackOff")
_HOPELESS: Final = ("InvalidImageName", "ErrImageNeverPull")
_STUCK: Final = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NO_SUCH_IMAGE: Final = re.compile(r"(?i)not found|manifest unknown|unauthorized|denied")
_PATIENCE_S: Final = 60  # A registry may be away for a moment, or a secret yet to be made.
_MAX_REFUSALS: Final = 10
_SIGNALS: Final = range(129, 193)
_MESSAGE_CHARS: Final = 500


class Verdict(NamedTuple):
    """Why an attempt did not succeed."""

    result: Finish.Result.ValueType
    cause: str = ""
    member: int = 0
    code: int | None = None
    signal: int = 0
    time_s: float = 0  # It holds from this moment on.


class PodState(NamedTuple):
    uid: str
    node: str
    has_ended: bool  # None of its containers runs, or ever will.
    verdict: Verdict | None  # By its own state.
    decided: Verdict | None  # What an executor wrote on it before it deleted it.
    killed_at_s: float  # If it is being deleted: when its grace ends.
    has_finalizer: bool
    has_log: bool
    ended_at_s: float


def read_state(item: Tree, member: int) -> PodState:
    metadata, status = item["metadata"], item["status"]
    name = next(iter(item["spec"]["containers"]))["name"].text
    own = (each["state"] for each in status["containerStatuses"] if each["name"].text == name)
    state = next(own, Tree(None, ""))
    # The kubelet's last word on a deleted pod is to delete it again, with no grace.
    has_ended = status["phase"].text in ("Succeeded", "Failed") or (
        metadata["deletionGracePeriodSeconds"].text == "0"
    )
    verdict = _verdict(item, state)
    return PodState(
        metadata["uid"].text,
        item["spec"]["nodeName"].text,
        has_ended,
        verdict and verdict._replace(member=member),
        _decided(metadata["annotations"][VERDICT].text),
        _seconds(metadata["deletionTimestamp"]),
        any(each.text == FINALIZER for each in metadata["finalizers"]),
        state.has("running") or state.has("terminated"),
        _seconds(state["terminated"]["finishedAt"]),
    )


def _verdict(item: Tree, state: Tree) -> Verdict | None:
    metadata, status, ended = item["metadata"], item["status"], state["terminated"]
    phase, ended_s = status["phase"].text, _seconds(ended["finishedAt"])
    deleted_s = _seconds(metadata["deletionTimestamp"])
    deleted_s -= deleted_s and metadata["deletionGracePeriodSeconds"].amount()
    was_cut_short = bool(deleted_s) and not 0 < ended_s < deleted_s
    if phase == "Succeeded" and not was_cut_short and not _disruption(status):
        return None
    if (disruption := _disruption(status)) and (deleted_s or phase in ("Succeeded", "Failed")):
        return Verdict(Finish.EVICTED, f"its pod was evicted ({_told(disruption)})")
    if was_cut_short:
        return Verdict(Finish.FAILED, "its pod was deleted", time_s=deleted_s)
    if phase != "Failed":
        return _stuck(item)
    if status["reason"].text in ("Evicted", "DeadlineExceeded"):
        return Verdict(
            Finish.FAILED, f"the kubelet ended its pod ({_told(status)})", time_s=ended_s
        )
    if ended:
        return _exited(ended)
    for each in status["initContainerStatuses"]:
        if (code := each["state"]["terminated"]["exitCode"].text) not in ("", "0"):
            return Verdict(
                Finish.FAILED, f"the init container {each['name'].text} ended with {code}"
            )
    # Another scheduler was there first, most likely. Or else it would go round for ever.
    tries = metadata["annotations"][ATTEMPT].amount()
    result = Finish.EVICTED if tries < _MAX_REFUSALS else Finish.FAILED
    return Verdict(result, f"the kubelet refused its pod ({_told(status)})")


def _exited(ended: Tree) -> Verdict:
    """A container's runtime gives a signal as 128 and its number, as a shell does."""
    code, reason = int(ended["exitCode"].text or 1) % 256, ended["reason"].text
    cause = "out of memory" if reason == "OOMKilled" else ""
    if reason not in ("OOMKilled", "Error", "Completed", ""):
        cause = _told(ended)
    verdict = Verdict(Finish.FAILED, cause, time_s=_seconds(ended["finishedAt"]))
    return verdict._replace(signal=code - 128) if code in _SIGNALS else verdict._replace(code=code)


def _stuck(item: Tree) -> Verdict | None:
    status = item["status"]
    for each in (*status["initContainerStatuses"], *status["containerStatuses"]):
        waiting = each["state"]["waiting"]
        if (reason := waiting["reason"].text) in (*_PULLING, *_HOPELESS, *_STUCK):
            is_final = reason in _HOPELESS or (
                reason in _PULLING and _NO_SUCH_IMAGE.search(waiting["message"].text)
            )
            since_s = _seconds(item["metadata"]["creationTimestamp"]) + _PATIENCE_S * (not is_final)
            what = (
                "its container cannot be made" if reason in _STUCK else "its image cannot be pulled"
            )
            return Verdict(Finish.FAILED, f"{what} ({_told(waiting)})", time_s=since_s)
    return None


def _disruption(status: Tree) -> Tree | None:
    """Kubernetes sets it where the cluster ends a pod, and not where the pod passed a limit."""
    for each in status["conditions"]:
        if (each["type"].text, each["status"].text) == ("DisruptionTarget", "True"):
            return each
    return None


def _told(item: Tree) -> str:
    parts = filter(None, (item["reason"].text, item["message"].text.removesuffix(".")))
    return ": ".join(parts)[:_MESSAGE_CHARS] or "no reason is given"


def _decided(text: str) -> Verdict | None:
    with suppress(ValueError, TypeError):
        return Verdict(*json.loads(text))
    return None


def _seconds(moment: Tree) -> float:
    return datetime.fromisoformat(moment.text).timestamp() if moment else 0
