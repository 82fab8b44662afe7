# A Hugging Face id, or a path in one of `volumes`.
model: HuggingFaceTB/SmolLM2-135M-Instruct

# Other flags of `sluice serve`, without their dashes, as in `max-model-len: 32K`.
config: {}

image:
  repository: sluice
  tag: ""  # by default VERSION-cuda, or VERSION-cpu when gpus is 0
  pullPolicy: IfNotPresent
  pullSecrets: []

# Copies of the model. Each has `hosts` pods, and each pod has `gpus` GPUs. Unless `config` gives a
# layout, a pod's GPUs are shards and the pods are stages. Several hosts need LeaderWorkerSet.
replicas: 1
hosts: 1
gpus: 1
gpuResource: nvidia.com/gpu

# Without GPUs, set limits: threads and the KV cache are fitted to them.
resources:
  requests: {cpu: 2, memory: 8Gi}

# Names of Secrets that you have made.
secrets:
  apiKeys: ""       # `keys`: one API key a line
  huggingFace: ""   # `token`
  tls: ""           # `tls.crt` and `tls.key`
  clusterToken: ""  # `token`, which a replica's hosts share; by default the chart makes one

# Downloaded models and compiled kernels. With neither a claim nor a size, each pod has an emptyDir.
cache:
  existingClaim: ""
  size: ""  # makes a claim, which all pods share and which outlives the release
  storageClassName: ""
  accessModes: [ReadWriteMany]

# A pod that is told to stop goes unready but accepts requests for `delaySeconds`, while routes
# catch up. Its requests then have `timeoutSeconds` to finish.
drain:
  delaySeconds: 5
  timeoutSeconds: 120

# An update starts a new replica before it stops an old one, which takes spare GPUs. Without them,
# swap these two numbers.
rollout:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs an adapter that offers `metric` through the custom metrics API.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  metric: vllm:num_requests_waiting
  waitingPerReplica: 5
  scaleDownAfterSeconds: 600

service:
  type: ClusterIP
  annotations: {}

# Needs the Gateway API Inference Extension, and an endpoint picker for this pool.
inferencePool:
  enabled: false
  endpointPicker:
    service: ""
    port: 9002
    failureMode: FailOpen
  gateways: []  # the parentRefs of an HTTPRoute to the pool, as in [{name: inference}]
  hostnames: []

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
  tlsConfig: {}  # with secrets.tls

# With several hosts, only the release's own pods may reach any port but the API's two.
networkPolicy:
  enabled: true

# These go into the pods as they are.
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
runtimeClassName: ""
priorityClassName: ""
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
