# No image is published. Build the Dockerfile, and push it where the cluster can pull from.
image: ""
imagePullSecrets: []

# Kafka is not part of the chart.
bootstrap: ""
pool: default

# Each part takes these as its flags, such as RACKFIT_TLS or RACKFIT_SASL_USER.
env: {}

# In each part, `secret` names a Secret whose keys become variables, such as RACKFIT_SASL_PASSWORD,
# and `files` one that is mounted at /etc/rackfit, for keys, certificates and a token.
placer:
  enabled: true
  replicas: 2 # One leads, and the other stands by.
  args: []
  env: {}
  secret: ""
  files: ""
  resources:
    requests: { cpu: "1", memory: 1Gi }

# One serves every pool, so turn it off in the releases of further pools.
qos:
  enabled: true
  replicas: 2
  args: []
  env: {}
  secret: ""
  files: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }

# The console and the HTTP API. Looking needs no login, and the Service is reached only from within
# the cluster. It keeps a copy of the pool, so a large one needs a placer's resources.
web:
  enabled: true
  replicas: 1
  args: []
  env: {}
  secret: ""
  files: ""
  resources:
    requests: { cpu: 100m, memory: 512Mi }

# The executor. In each further cluster, install only this, under another `cluster`.
kube:
  enabled: true
  replicas: 2
  cluster: "" # By default, the cluster's id.
  namespace: rackfit-tasks # The executor may make any pod there, so give it one of its own.
  createNamespace: true
  template:
    spec:
      containers:
        - volumeMounts: [{ name: shm, mountPath: /dev/shm }]
      volumes:
        - { name: shm, emptyDir: { medium: Memory } } # PyTorch needs more than the usual 64 MiB.
  args: []
  env: {}
  secret: ""
  files: ""
  resources:
    requests: { cpu: 250m, memory: 512Mi }
