"""Kafka and the services on this machine, for trying rackfit and for tests."""
