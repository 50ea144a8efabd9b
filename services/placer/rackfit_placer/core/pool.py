"""All that the placer knows of its pool."""

from collections import defaultdict
from dataclasses import dataclass

from sortedcontainers import SortedList

from rackfit_placer.core import settings
from rackfit_placer.core.accounts import QosAccount
from rackfit_placer.core.changes import Changes
from rackfit_placer.core.claims import Claim, Shape
from rackfit_placer.core.deadlines import Deadlines
from rackfit_placer.core.fairshare import FairShare
from rackfit_placer.core.fleet import Fleet
from rackfit_placer.core.learning import Learned
from rackfit_placer.core.policies import POLICIES
from rackfit_placer.core.queue import Queue, Standing
from rackfit_placer.core.rules import Rules
from rackfit_placer.core.seating import Allowance
from rackfit_placer.core.tasks import EndKey, Keep, Task, Tasks
from rackfit_placer.core.usage import DailyUse
from rackfit_placer.core.victim_index import VictimIndex
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.qos import NORMAL
from rackfit_proto.scheduler_pb2 import ServerReply
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.state_pb2 import NodeStatus


@dataclass
class Head:
    """The first task that waits for room."""

    task: Task
    allowances: list[Allowance]
    checked: bool = True  # Against the nodes as they are now described.
    planned: bool = False  # The reservation is worked out only when something depends on it.
    reservation: Keep | None = None


class Pool:
    def __init__(self) -> None:
        self.now_ns = 0
        self.active_since_ns = 0
        self.learned = Learned()
        self.use_settings(settings.DEFAULTS)
        self.changes: Changes = {}
        self.replies: list[ServerReply] = []
        # Why each of these waits is known only once the queue has settled.
        self.unexplained: list[tuple[Task, ServerReply]] = []
        # From the queue, in this instant: the reply, and the time and deadline that it had before.
        self.just_placed: dict[Task, tuple[ServerReply, int, int]] = {}

        self.node_records: dict[str, bytes] = {}
        self.fleet = Fleet()
        self.empty_fleet = Fleet()  # The same nodes, with none of our tasks.
        self.fits_empty_fleet: dict[Shape, bool] = {}
        self.tasks_on: defaultdict[str, dict[Task, None]] = defaultdict(dict)
        self.node_statuses: defaultdict[str, NodeStatus] = defaultdict(NodeStatus)
        self.ends: SortedList[tuple[EndKey, Task]] = SortedList()
        self.suspended: dict[Task, None] = {}
        self.may_resume = False
        self.victim_index = VictimIndex()
        self.lifted: set[tuple[Task, str]] = set()  # Taken off a node for the length of a trial.

        self.head: Head | None = None
        self.passers: dict[int, dict[Task, None]] = {}  # By the arrival of the task passed.
        self.preemptors: dict[Task, Keep] = {}

        self.tasks = Tasks()
        self.deadlines = Deadlines()
        self.queue = Queue(self.deadlines, self._standing)

        self.rules = {NORMAL: Rules(Slurmdb_qos_rec(Name=NORMAL))}  # By name in lower case.
        self.accounts: defaultdict[str, QosAccount] = defaultdict(QosAccount)
        self.fair_share = FairShare(self.changes)
        self.daily_use = DailyUse(self.changes)

    def use_settings(self, chosen: Settings) -> None:
        self.settings = chosen
        self.policy = POLICIES[chosen.policy](chosen, self.learned)

    def _standing(self, claim: Claim) -> Standing:
        rules = self.rules.get(claim.qos)
        rank = self.fair_share.users[claim.user].rank if self.settings.fairShare else 0
        return -rules.priority if rules else 0, rank
