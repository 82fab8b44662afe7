{{/* The server's config file: `config`, over what the other values imply. */}}
{{- define "sluice.config" -}}
{{- $given := dict -}}
{{- range $key, $value := .Values.config -}}
  {{- $_ := set $given (replace "_" "-" $key) $value -}}
{{- end -}}

{{- $reserved := dict
  "model" "set model"
  "api-key" "a ConfigMap is not secret; set secrets.apiKeys"
  "ssl-certfile" "set secrets.tls"
  "ssl-keyfile" "set secrets.tls"
  "ssl-cert-reqs" "the kubelet's probes have no client certificate; check those at the gateway"
  "shutdown-delay" "set drain.delaySeconds"
  "shutdown-timeout" "set drain.timeoutSeconds"
  "port" "it is 8000"
  "grpc-port" "it is 9000"
  "nnodes" "set hosts"
  "node-rank" "set hosts"
  "master-addr" "set hosts" -}}
{{- range $key, $advice := $reserved -}}
  {{- if hasKey $given $key }}{{ fail (printf "config.%s is refused: %s" $key $advice) }}{{ end -}}
{{- end -}}

{{- $gpus := int .Values.gpus -}}
{{- $hosts := int .Values.hosts -}}
{{- $config := dict
  "model" .Values.model
  "device" (ternary "cuda" "cpu" (gt $gpus 0))
  "log-format" "json"
  "shutdown-delay" .Values.drain.delaySeconds
  "shutdown-timeout" .Values.drain.timeoutSeconds -}}

{{- if or (hasKey $given "tensor-parallel-size") (hasKey $given "pipeline-parallel-size") -}}
  {{- $ranks := mul (dig "tensor-parallel-size" 1 $given) (dig "pipeline-parallel-size" 1 $given) -}}
  {{- if or (mod $ranks $hosts) (and $gpus (ne $ranks (mul $gpus $hosts))) -}}
    {{- fail (printf "config's layout has %d ranks, but hosts is %d and gpus is %d" $ranks $hosts $gpus) -}}
  {{- end -}}
{{- else -}}
  {{- $_ := set $config "tensor-parallel-size" (max $gpus 1) -}}
  {{- $_ := set $config "pipeline-parallel-size" $hosts -}}
{{- end -}}

{{- if .Values.secrets.apiKeys -}}
  {{- $_ := set $config "api-key-file" "/run/secrets/api-keys/keys" -}}
{{- end -}}
{{- if .Values.secrets.tls -}}
  {{- $_ := set $config "ssl-certfile" "/run/secrets/tls/tls.crt" -}}
  {{- $_ := set $config "ssl-keyfile" "/run/secrets/tls/tls.key" -}}
{{- end -}}

{{- mergeOverwrite $config $given | toYaml -}}
{{- end }}
