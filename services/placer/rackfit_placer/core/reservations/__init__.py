"""Room that is kept for a waiting task, so that later tasks cannot starve it.

A preemptor has a reservation from when it evicts until its victims have gone. That one is stored.
The heads, which are the first `reserveDepth` tasks that lack nothing but room, each have one too:
the first place that will be free if all tasks run to their time limits, and the heads before it
start as planned. Those follow from the state, so they are not stored, and they are worked out only
when a later task has found room. A gang's takes a `Walk` through the tasks' ends. For one member,
`first_opening` asks node after node, and remembers their answers.

A later task may backfill: it may use reserved room if it ends before the reserved start, or if the
reservation still fits beside it.

`windows` has the nodes that an operator has set aside for a time.
"""
