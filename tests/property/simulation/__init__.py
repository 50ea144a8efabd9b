"""Both services' real cores, deciders and replicas, and the agent's real executor, under crashes,
repeats, delays and clocks that jump.

Kafka is reduced to what tests/broker/test_kafka.py shows of it: ordered topics, transactions that
commit whole or not at all, a fence, and a cleaner. Elections are at their worst: anyone, any time.
"""
