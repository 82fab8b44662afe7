# Prometheus rules for Sluice. docs/operations.md#alerts says what to do about each.
# SluiceDown needs the scrape job's name to contain "sluice"; the others need nothing.
groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: up{job=~".*sluice.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: SluiceStalled
        expr: >-
          vllm:num_requests_running + vllm:num_requests_waiting > 0
          and rate(vllm:iteration_tokens_total_count[2m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work and completes no step"

      - alert: SluiceGenerationErrors
        expr: increase(vllm:request_success_total{finished_reason="error"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Generations on {{ $labels.instance }} have failed"

      - alert: SluiceRestarting
        expr: changes(process_start_time_seconds{engine="0"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"

      - alert: SluiceRefusingRequests
        expr: >-
          sum by (model_name) (rate(sluice_requests_total{code=~"429|503|8|14"}[5m]))
          / sum by (model_name) (rate(sluice_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model_name }} refuses over 5% of its requests"

      - alert: SluiceQueueIsLong
        expr: avg by (model_name) (vllm:num_requests_waiting) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10 sequences wait on each replica of {{ $labels.model_name }}"

      - alert: SluiceFirstTokenIsSlow
        expr: >-
          histogram_quantile(0.95,
            sum by (model_name, le) (rate(vllm:time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 waits over 5 s for {{ $labels.model_name }} to begin"

      - alert: SluiceCacheIsTooSmall
        expr: rate(vllm:num_preemptions_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps preempting sequences"

      - alert: SluiceDropsLogLines
        expr: increase(sluice_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.instance }} is not read fast enough"
