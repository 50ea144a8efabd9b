"""Nodes, what is booked on them, and the search for room.

A `Node` alone decides whether a member fits. The `Fleet` mirrors each node's numbers twice: in a
`Room`, by which a few nodes are compared one by one, and in a numpy table, by which many are
filtered and scored at once. Both only propose, and catch up with the nodes when they are next read.

There are two ways to write. `Bookings` makes the changes that last: it keeps the indexes, marks the
records to store, and tells the pool which nodes changed. A `Trial` books and evicts on the same
nodes, tells nobody, and undoes everything when it ends. Searches use trials.

A search is bounded by steps and never by the clock, so that it ends alike on every machine. Before
a gang is searched for, `counting` tries to show that it cannot fit.
"""
