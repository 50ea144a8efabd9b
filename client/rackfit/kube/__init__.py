"""An executor for one Kubernetes cluster: it reports the nodes, and runs each member as a pod.

`api` talks to the API server, and `mirror` follows its nodes and pods. `fleet` describes the nodes,
with `plugins` for their cards. `manifests` makes pods from the operator's `template`, and `pods`
reads how they ended. `runs` holds what the placer and the cluster have said of each attempt, and
`executor` works out from that what to create, delete and report. `shell` connects it to Kafka.

It keeps nothing of its own, so it can be killed at any step, and two copies agree:

- The name of an attempt's pods travels in `started`, of which the placer takes only the first.
- A finalizer keeps each pod until the placer has heard of its end. So a RUNNING attempt with no pod
  was never launched, and a second launch meets the first one's name.
- Why a pod is deleted is written on it beforehand.
"""
