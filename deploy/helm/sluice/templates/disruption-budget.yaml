{{- if .Values.disruptionBudget.enabled }}
{{- /* Workers count too, since evicting one stops its whole replica. */}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sluice.pods" . | nindent 6 }}
{{- end }}
