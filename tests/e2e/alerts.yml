# For `promtool test rules`.
rule_files: [../../packaging/prometheus-rules.yml]
evaluation_interval: 1m
tests:
  - name: a hang alerts at once and ends with its incident
    interval: 1m
    input_series:
      - series: 'gpuwhy_incidents_open{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="hang", gpuwhy_cause="device"}'
        values: 0 1 1 0
    alert_rule_test:
      - {eval_time: 0m, alertname: GpuJobHung, exp_alerts: []}
      - eval_time: 1m
        alertname: GpuJobHung
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: critical, gpuwhy_symptom: hang, gpuwhy_cause: device}
            exp_annotations: {summary: "A job hangs on gpu-17: device"}
      - {eval_time: 3m, alertname: GpuJobHung, exp_alerts: []}

  - name: lost time alerts once it has lasted, even if its symptom changes
    interval: 1m
    input_series:
      - series: 'gpuwhy_incidents_open{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="stall", gpuwhy_cause="disk_io"}'
        values: 1x5 0x20
      - series: 'gpuwhy_incidents_open{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="slowdown", gpuwhy_cause="disk_io"}'
        values: 0x5 1x20
      - series: 'gpuwhy_incidents_open{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="slowdown", gpuwhy_cause="sleep"}'
        values: 1x5 0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuJobSlow, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuJobSlow
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_cause: disk_io}
            exp_annotations: {summary: "A job has been losing time on gpu-17 for 10 minutes: disk_io"}

  - name: the first failure on a host alerts, and so does the next
    interval: 1m
    input_series:
      - series: 'up{job="gpu", instance="a"}'
        values: 1x60
      - series: 'gpuwhy_incidents_total{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="gpu_oom", gpuwhy_cause="gpu_memory"}'
        values: _x15 1x19 2x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuJobFailed, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuJobFailed
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_symptom: gpu_oom, gpuwhy_cause: gpu_memory}
            exp_annotations: {summary: "A job on gpu-17 has had a gpu_oom"}
      - {eval_time: 30m, alertname: GpuJobFailed, exp_alerts: []}
      - eval_time: 36m
        alertname: GpuJobFailed
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_symptom: gpu_oom, gpuwhy_cause: gpu_memory}
            exp_annotations: {summary: "A job on gpu-17 has had a gpu_oom"}
      - {eval_time: 50m, alertname: GpuJobFailed, exp_alerts: []}

  - name: old counts on a target that is newly scraped do not alert
    interval: 1m
    input_series:
      - series: 'up{job="gpu", instance="a"}'
        values: 1x60
      - series: 'gpuwhy_incidents_total{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="crash", gpuwhy_cause="unknown"}'
        values: 3x30
      - series: 'hw_gpu_xid_errors_total{job="gpu", instance="a", host_name="gpu-17", hw_id="GPU-a", hw_gpu_xid="79"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 2m, alertname: GpuJobFailed, exp_alerts: []}
      - {eval_time: 2m, alertname: GpuXidError, exp_alerts: []}

  - name: a leak alerts once it has lasted
    interval: 1m
    input_series:
      - series: 'gpuwhy_incidents_open{job="gpu", instance="a", host_name="gpu-17", gpuwhy_symptom="leak", gpuwhy_cause="gpu_memory"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuMemoryLeak, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuMemoryLeak
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_symptom: leak, gpuwhy_cause: gpu_memory}
            exp_annotations: {summary: "A job leaks GPU memory on gpu-17"}

  - name: a failing GPU alerts, and corrected errors do not
    interval: 1m
    input_series:
      - series: 'up{job="gpu", instance="a"}'
        values: 1x60
      - series: 'hw_gpu_up{job="gpu", instance="a", host_name="gpu-17", hw_id="GPU-a"}'
        values: 1x14 0x10
      - series: 'hw_gpu_xid_errors_total{job="gpu", instance="a", host_name="gpu-17", hw_id="GPU-a", hw_gpu_xid="79"}'
        values: _x15 1x10
      - series: 'hw_gpu_ecc_errors_total{job="gpu", instance="a", host_name="gpu-17", hw_id="GPU-a", error_type="corrected"}'
        values: 0+1x25
      - series: 'hw_gpu_ecc_errors_total{job="gpu", instance="a", host_name="gpu-17", hw_id="GPU-a", error_type="uncorrected"}'
        values: 2x14 3x10
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuLost, exp_alerts: []}
      - {eval_time: 14m, alertname: GpuXidError, exp_alerts: []}
      - {eval_time: 14m, alertname: GpuMemoryError, exp_alerts: []}
      - eval_time: 17m
        alertname: GpuLost
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: critical, hw_id: GPU-a}
            exp_annotations: {summary: "GPU-a on gpu-17 has fallen off the bus or needs a reset"}
      - eval_time: 17m
        alertname: GpuXidError
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, hw_id: GPU-a, hw_gpu_xid: "79"}
            exp_annotations: {summary: "Xid 79 from GPU-a on gpu-17"}
      - eval_time: 17m
        alertname: GpuMemoryError
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: critical, hw_id: GPU-a, error_type: uncorrected}
            exp_annotations: {summary: "An uncorrected memory error in GPU-a on gpu-17"}

  - name: only a target that has been a gpuwhy counts as down
    interval: 1m
    input_series:
      - series: 'up{job="gpu", instance="a"}'
        values: 1x5 0x20
      - series: 'up{job="web", instance="b"}'
        values: 0x25
      - series: 'gpuwhy_metrics_series{job="gpu", instance="a", host_name="gpu-17"}'
        values: 100x5 stale
    alert_rule_test:
      - {eval_time: 8m, alertname: GpuwhyDown, exp_alerts: []}
      - eval_time: 20m
        alertname: GpuwhyDown
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, severity: warning}
            exp_annotations: {summary: "gpuwhy does not answer at a: see `journalctl -u gpuwhy`"}

  - name: lasting losses and lag alert, and one burst does not
    interval: 1m
    input_series:
      - series: 'gpuwhy_component_events_dropped_total{job="gpu", instance="a", host_name="gpu-17", gpuwhy_component="sinks.bus"}'
        values: 0+5x20
      - series: 'gpuwhy_component_events_dropped_total{job="gpu", instance="a", host_name="gpu-17", gpuwhy_component="kernel"}'
        values: 0 900x20
      - series: 'gpuwhy_component_lag_seconds{job="gpu", instance="a", host_name="gpu-17", gpuwhy_component="sinks.bus"}'
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuwhyLosingRecords, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwhyBehind, exp_alerts: []}
      - eval_time: 12m
        alertname: GpuwhyLosingRecords
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_component: sinks.bus}
            exp_annotations: {summary: "sinks.bus on gpu-17 keeps losing records: its log says why"}
      - eval_time: 12m
        alertname: GpuwhyBehind
        exp_alerts:
          - exp_labels: {job: gpu, instance: a, host_name: gpu-17, severity: warning, gpuwhy_component: sinks.bus}
            exp_annotations: {summary: "sinks.bus on gpu-17 is over 5 minutes behind: run `gpuwhy check --config /etc/gpuwhy`"}
