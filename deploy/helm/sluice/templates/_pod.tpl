{{/*
A pod template, given (list $ ROLE). A `server` and its `worker`s run the same command, and tell
themselves apart by LeaderWorkerSet's variables. A worker has no port to probe: the server watches
it, and exits if it fails.
*/}}
{{- define "sluice.pod" -}}
{{- $role := last . -}}
{{- with first . -}}
{{- $values := .Values -}}
{{- $name := include "sluice.name" . -}}
{{- $secretFiles := dict "api-keys" $values.secrets.apiKeys "tls" $values.secrets.tls -}}
metadata:
  labels:
    {{- include "sluice.pods" . | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
    {{- /* Tells the endpoint picker which names the metrics have. */}}
    llm-d.ai/engine-type: vllm
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    checksum/config: {{ include "sluice.config" . | sha256sum | quote }}
    {{- with $values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $values.drain.delaySeconds $values.drain.timeoutSeconds 15 }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $key := list "affinity" "nodeSelector" "priorityClassName" "runtimeClassName"
                         "serviceAccountName" "tolerations" "topologySpreadConstraints" }}
  {{- if get $values $key }}{{ pick $values $key | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  containers:
    - name: sluice
      {{- $tag := printf "%s-%s" .Chart.AppVersion (ternary "cuda" "cpu" (gt (int $values.gpus) 0)) }}
      image: {{ printf "%s:%s" $values.image.repository (default $tag $values.image.tag) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- /* The image's own --host would win over the file's. */}}
      args: [--config, /etc/sluice/sluice.yaml, --host, {{ default "0.0.0.0" $values.config.host | quote }}]
      env:
        - {name: HOME, value: /var/cache/sluice}
        - {name: HF_HUB_DISABLE_PROGRESS_BARS, value: "1"}
        {{- with $values.secrets.huggingFace }}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: token}
        {{- end }}
        {{- if gt (int $values.hosts) 1 }}
        - name: SLUICE_CLUSTER_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ default $name $values.secrets.clusterToken | quote }}, key: token}
        {{- end }}
        {{- with $values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if eq $role "server" }}
      ports:
        - {name: http, containerPort: 8000}
        - {name: grpc, containerPort: 9000}
      {{- /* /live answers from before the download, so a slow load needs no startup probe. */}}
      {{- $scheme := ternary "HTTP" "HTTPS" (empty $values.secrets.tls) }}
      livenessProbe:
        httpGet: {path: /live, port: http, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /ready, port: http, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
      {{- end }}
      {{- $resources := deepCopy (default dict $values.resources) }}
      {{- if $values.gpus }}
      {{- $_ := merge $resources (dict "limits" (dict $values.gpuResource $values.gpus)) }}
      {{- end }}
      resources: {{- toYaml $resources | nindent 8 }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: config, mountPath: /etc/sluice, readOnly: true}
        - {name: cache, mountPath: /var/cache/sluice}
        - {name: shm, mountPath: /dev/shm}
        - {name: tmp, mountPath: /tmp}
        {{- range $volume, $secret := $secretFiles }}{{ if $secret }}
        - {name: {{ $volume }}, mountPath: /run/secrets/{{ $volume }}, readOnly: true}
        {{- end }}{{ end }}
        {{- with $values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
    - name: cache
      {{- if or $values.cache.existingClaim $values.cache.size }}
      persistentVolumeClaim: {claimName: {{ default $name $values.cache.existingClaim | quote }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- /* NCCL needs more than the 64 MiB that a container gets. */}}
    - name: shm
      emptyDir: {medium: Memory}
    - name: tmp
      emptyDir: {}
    {{- range $volume, $secret := $secretFiles }}{{ if $secret }}
    - name: {{ $volume }}
      secret: {secretName: {{ quote $secret }}}
    {{- end }}{{ end }}
    {{- with $values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}
