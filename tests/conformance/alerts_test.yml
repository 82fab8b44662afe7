# For `promtool test rules`: a healthy server, and then one fault at a time.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="sluice",instance="a"}'
        values: 1x30
      - series: 'vllm:num_requests_running{model_name="m",engine="0",instance="a"}'
        values: 8x30
      - series: 'vllm:num_requests_waiting{model_name="m",engine="0",instance="a"}'
        values: 2x30
      - series: 'vllm:iteration_tokens_total_count{model_name="m",engine="0",instance="a"}'
        values: 0+600x30
      - series: 'vllm:request_success_total{model_name="m",engine="0",instance="a",finished_reason="error"}'
        values: 3x30
      - series: 'process_start_time_seconds{model_name="m",engine="0",instance="a"}'
        values: 1x10 2x20
      - series: 'sluice_requests_total{model_name="m",engine="0",instance="a",code="200"}'
        values: 0+100x30
      - series: 'sluice_requests_total{model_name="m",engine="0",instance="a",code="429"}'
        values: 0+1x30
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="1"}'
        values: 0+99x30
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="20"}'
        values: 0+100x30
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="+Inf"}'
        values: 0+100x30
      - series: 'vllm:num_preemptions_total{model_name="m",engine="0",instance="a"}'
        values: 0+1x30
      - series: 'sluice_log_lines_dropped_total{model_name="m",engine="0",instance="a"}'
        values: 0x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - interval: 1m
    input_series:
      - series: 'up{job="sluice",instance="a"}'
        values: 1x10 0x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceDown"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'vllm:num_requests_running{model_name="m",engine="0",instance="a"}'
        values: 8x30
      - series: 'vllm:num_requests_waiting{model_name="m",engine="0",instance="a"}'
        values: 2x30
      - series: 'vllm:iteration_tokens_total_count{model_name="m",engine="0",instance="a"}'
        values: 0+600x10 6000x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceStalled"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'vllm:request_success_total{model_name="m",engine="0",instance="a",finished_reason="error"}'
        values: 0x15 1x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceGenerationErrors"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'process_start_time_seconds{model_name="m",engine="0",instance="a"}'
        values: 1x4 2x4 3x4 4x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceRestarting"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'sluice_requests_total{model_name="m",engine="0",instance="a",code="200"}'
        values: 0+100x30
      - series: 'sluice_requests_total{model_name="m",engine="0",instance="a",code="429"}'
        values: 0+20x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceRefusingRequests"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'vllm:num_requests_waiting{model_name="m",engine="0",instance="a"}'
        values: 40x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceQueueIsLong"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="1"}'
        values: 0+50x30
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="20"}'
        values: 0+100x30
      - series: 'vllm:time_to_first_token_seconds_bucket{model_name="m",engine="0",instance="a",le="+Inf"}'
        values: 0+100x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceFirstTokenIsSlow"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'vllm:num_preemptions_total{model_name="m",engine="0",instance="a"}'
        values: 0+60x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceCacheIsTooSmall"}', value: 1}]

  - interval: 1m
    input_series:
      - series: 'sluice_log_lines_dropped_total{model_name="m",engine="0",instance="a"}'
        values: 0x15 9x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceDropsLogLines"}', value: 1}]
