{{- if and (gt (int .Values.hosts) 1) .Values.networkPolicy.enabled }}
{{- /* Neither NCCL nor Gloo authenticates, and both pick their own ports. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sluice.pods" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
    - from:
        - podSelector:
            matchLabels: {{- include "sluice.pods" . | nindent 14 }}
{{- end }}
