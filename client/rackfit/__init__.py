"""Placement and quota for shared CPU and GPU fleets, on Apache Kafka."""
