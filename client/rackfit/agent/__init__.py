"""A reference executor: it reports its host as a node, and runs the tasks that are placed there.

`host` describes the machine, with its `cards` and its `health`. `executor` holds the latest reply
on each task that was placed here, as a `run`, and works out from it what to launch, signal and
report. `shell` connects both to Kafka.

A task must outlive the agent, so the agent never runs a command itself. For each member of a task
it writes an `order`, and has the `spawner` fork a `keeper`: a small process that starts the
command, keeps its output and writes down how it ended. All that is known of a member is in its
folder, where `member` reads it, so a new agent can take over. What a keeper uses imports neither
Kafka's client nor protobuf, since there may be hundreds of keepers.

Stopping a task needs neither Kafka nor the disk. Launching one needs both.
"""
