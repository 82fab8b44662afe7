{{- if and (gt (int .Values.hosts) 1) (not .Values.secrets.clusterToken) }}
{{- /* An upgrade keeps the token, or a new pod could not join an old one. */}}
{{- $current := lookup "v1" "Secret" .Release.Namespace (include "sluice.name" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "sluice.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $current | quote }}
{{- end }}
