{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    {{- include "sluice.workloadType" . | nindent 4 }}
    name: {{ include "sluice.name" . }}
  {{- with .Values.autoscaling }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: {{ quote .metric }}}
        target: {type: AverageValue, averageValue: {{ quote .waitingPerReplica }}}
  behavior:
    {{- /* The queue stays long while a new replica loads, and is empty as soon as there are enough. */}}
    scaleUp:
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: {{ .scaleDownAfterSeconds }}
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
  {{- end }}
{{- end }}
