{{- $pool := .Values.inferencePool }}
{{- if $pool.enabled }}
{{- if .Values.secrets.tls }}
{{- fail "inferencePool cannot go with secrets.tls: a pool speaks plain HTTP, so end TLS at the gateway" }}
{{- end }}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sluice.servers" . | nindent 6 }}
  targetPorts: [{number: 8000}]
  endpointPickerRef:
    name: {{ required "inferencePool.endpointPicker.service must name the picker's Service" $pool.endpointPicker.service | quote }}
    port: {number: {{ $pool.endpointPicker.port }}}
    failureMode: {{ $pool.endpointPicker.failureMode }}
{{- if $pool.gateways }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- include "sluice.metadata" . | nindent 2 }}
spec:
  parentRefs: {{- toYaml $pool.gateways | nindent 4 }}
  {{- with $pool.hostnames }}
  hostnames: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    {{- /* Not /metrics, which needs no key. A gateway's own timeout would cut long streams. */}}
    - matches: [{path: {type: PathPrefix, value: /v1}}]
      timeouts: {request: 0s}
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: {{ include "sluice.name" . }}}
{{- end }}
{{- end }}
