apiVersion: v1
kind: Service
metadata: {{- include "sluice.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sluice.servers" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http{{ if .Values.secrets.tls }}, appProtocol: https{{ end }}}
    - {name: grpc, port: 9000, targetPort: grpc, appProtocol: {{ ternary "kubernetes.io/h2c" "https" (empty .Values.secrets.tls) }}}
