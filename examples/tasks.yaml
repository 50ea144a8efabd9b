# For `rackfit submit -f`. The fields are that command's flags, and the QoS is in catalogue.yaml.
tasks:
  - name: tokenize
    cpus: 4
    memory: 16Gi
    time-limit: 30m
  - name: sweep
    qos: research
    cpus: 500m
    gpus: 0.25
    gpu-model: [t4, a100]
    command: [python, sweep.py, --trials, 20]
  - name: pretrain-large
    qos: research
    members: 2
    same-label: rack
    cpus: 16
    memory: 128Gi
    gpus: 4
    time-limit: 2d
