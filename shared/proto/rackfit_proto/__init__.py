"""rackfit's wire messages. Every other message is in the `*_pb2` module of its .proto file."""

from rackfit_proto.accounts_pb2 import Account, AccountRef
from rackfit_proto.events_pb2 import (
    Adopt,
    Event,
    Finish,
    NodeControl,
    NodeRef,
    Outcome,
    Principal,
    QosResult,
    ReadOutput,
    Reservation,
    ReservationRef,
    Settings,
    TaskRef,
    Topology,
    Update,
)
from rackfit_proto.scheduler_pb2 import Attempt, Exit, Node, ServerReply, ServerRequest, State, Task
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec

__all__ = [
    "Account",
    "AccountRef",
    "Adopt",
    "Attempt",
    "Event",
    "Exit",
    "Finish",
    "Node",
    "NodeControl",
    "NodeRef",
    "Outcome",
    "Principal",
    "QosResult",
    "ReadOutput",
    "Reservation",
    "ReservationRef",
    "ServerReply",
    "ServerRequest",
    "Settings",
    "Slurmdb_qos_rec",
    "State",
    "Task",
    "TaskRef",
    "Topology",
    "Update",
]
