# For `promtool test rules`. Each alert is silent at first, and fires once its trouble has lasted.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="acceld",instance="a"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: AcceldDown, eval_time: 9m}
      - alertname: AcceldDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, job: acceld, instance: a}
            exp_annotations: {summary: "acceld on a cannot be scraped."}
  - interval: 1m
    input_series:
      - series: 'acceld_device_quarantined{instance="a",device="cuda:0"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: AcceldDeviceQuarantined, eval_time: 9m}
      - alertname: AcceldDeviceQuarantined
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "cuda:0"}
            exp_annotations: {summary: "cuda:0 on a has a worker that will not die."}
  - interval: 1m
    input_series:
      - series: 'acceld_worker_losses_total{instance="a",device="cuda:0",cause="failed_start"}'
        values: 0x9 1+1x20
      - series: 'acceld_worker_losses_total{instance="a",device="cuda:1",cause="crash"}'
        values: 0+9x30
    alert_rule_test:
      - {alertname: AcceldWorkersCannotStart, eval_time: 9m}
      - alertname: AcceldWorkersCannotStart
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "cuda:0"}
            exp_annotations: {summary: "Workers keep failing to open cuda:0 on a."}
  - interval: 1m
    input_series:
      - series: 'acceld_budget_used_bytes{instance="a",scope="device",budget="cuda:0"}'
        values: 90x9 96x20
      - series: 'acceld_budget_limit_bytes{instance="a",scope="device",budget="cuda:0"}'
        values: 100x30
    alert_rule_test:
      - {alertname: AcceldBudgetNearlyFull, eval_time: 9m}
      - alertname: AcceldBudgetNearlyFull
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, scope: device, budget: "cuda:0"}
            exp_annotations: {summary: "cuda:0 on a is over 95% full."}
  - interval: 1m
    input_series:
      - series: 'acceld_memory_refusals_total{instance="a"}'
        values: 0 1x8 2+1x20
    alert_rule_test:
      - {alertname: AcceldRefusingMemory, eval_time: 9m}
      - alertname: AcceldRefusingMemory
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps refusing allocations."}
  - interval: 1m
    input_series:
      - series: 'acceld_errors_total{instance="a",reason="internal"}'
        values: 0x9 1+1x20
      - series: 'acceld_errors_total{instance="b",reason="compile_failed"}'
        values: 0+9x30
    alert_rule_test:
      - {alertname: AcceldInternalErrors, eval_time: 9m}
      - alertname: AcceldInternalErrors
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A driver or the daemon on a fails for no fault of a client."}
  - interval: 1m
    input_series:
      - series: 'acceld_sandbox_gaps{instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: AcceldSandboxIncomplete, eval_time: 9m}
      - alertname: AcceldSandboxIncomplete
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The sandbox on a lacks a part; see accelctl doctor."}
  - interval: 1m
    input_series:
      - series: 'acceld_gpu_temperature_celsius{instance="a",device="cuda:0"}'
        values: 80x9 90x20
    alert_rule_test:
      - {alertname: AcceldGpuHot, eval_time: 9m}
      - alertname: AcceldGpuHot
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations: {summary: "cuda:0 on a is over 87 °C."}
