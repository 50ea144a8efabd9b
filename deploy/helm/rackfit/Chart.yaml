apiVersion: v2
name: rackfit
description: Placement and quota for shared CPU and GPU fleets, on Apache Kafka
version: 0.1.0
kubeVersion: ">=1.27.0-0"
