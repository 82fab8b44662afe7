{{ include "sluice.workloadType" . }}
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if gt (int .Values.hosts) 1 }}
  {{- /* The leader is not ready until its workers have joined, so they cannot wait for that. */}}
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{- toYaml .Values.rollout | nindent 6 }}
  leaderWorkerTemplate:
    size: {{ .Values.hosts }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate: {{- include "sluice.pod" (list . "server") | nindent 6 }}
    workerTemplate: {{- include "sluice.pod" (list . "worker") | nindent 6 }}
  {{- else }}
  progressDeadlineSeconds: 3600
  strategy:
    rollingUpdate: {{- toYaml .Values.rollout | nindent 6 }}
  selector:
    matchLabels: {{- include "sluice.servers" . | nindent 6 }}
  template: {{- include "sluice.pod" (list . "server") | nindent 4 }}
  {{- end }}
