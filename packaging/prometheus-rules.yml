# Alerts on gpuwhy's metrics. Name this file in Prometheus's `rule_files`.
#
# The counters of incidents and Xid errors appear with their first event, which `increase` cannot see. So those
# rules also fire for a series that is new on a target that was already up.
groups:
  - name: gpuwhy-jobs
    rules:
      - alert: GpuJobHung
        expr: gpuwhy_incidents_open{gpuwhy_symptom="hang"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A job hangs on {{ $labels.host_name }}: {{ $labels.gpuwhy_cause }}"
      - alert: GpuJobSlow
        expr: sum without (gpuwhy_symptom) (gpuwhy_incidents_open{gpuwhy_symptom=~"slowdown|stall|starved|straggler|straggler"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A job has been losing time on {{ $labels.host_name }} for 10 minutes: {{ $labels.gpuwhy_cause }}"
      - alert: GpuJobFailed
        expr: |
          increase(gpuwhy_incidents_total{gpuwhy_symptom=~"gpu_oom|host_oom|crash"}[10m]) > 0
          or (
            (gpuwhy_incidents_total{gpuwhy_symptom=~"gpu_oom|host_oom|crash"} > 0 unless gpuwhy_incidents_total offset 10m)
            and on (job, instance) up offset 10m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.host_name }} has had a {{ $labels.gpuwhy_symptom }}"
      - alert: GpuMemoryLeak
        expr: gpuwhy_incidents_open{gpuwhy_symptom="leak"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A job leaks GPU memory on {{ $labels.host_name }}"

  - name: gpuwhy-gpus
    rules:
      - alert: GpuLost
        expr: hw_gpu_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.hw_id }} on {{ $labels.host_name }} has fallen off the bus or needs a reset"
      - alert: GpuXidError
        expr: |
          increase(hw_gpu_xid_errors_total[10m]) > 0
          or ((hw_gpu_xid_errors_total unless hw_gpu_xid_errors_total offset 10m) and on (job, instance) up offset 10m == 1)
        labels: {severity: warning}
        annotations:
          summary: "Xid {{ $labels.hw_gpu_xid }} from {{ $labels.hw_id }} on {{ $labels.host_name }}"
      - alert: GpuMemoryError
        expr: increase(hw_gpu_ecc_errors_total{error_type="uncorrected"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "An uncorrected memory error in {{ $labels.hw_id }} on {{ $labels.host_name }}"

  - name: gpuwhy-daemon
    rules:
      - alert: GpuwhyDown
        expr: up == 0 and on (job, instance) max_over_time(gpuwhy_metrics_series[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpuwhy does not answer at {{ $labels.instance }}: see `journalctl -u gpuwhy`"
      - alert: GpuwhyLosingRecords
        expr: increase(gpuwhy_component_events_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpuwhy_component }} on {{ $labels.host_name }} keeps losing records: its log says why"
      - alert: GpuwhyBehind
        expr: gpuwhy_component_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpuwhy_component }} on {{ $labels.host_name }} is over 5 minutes behind: run `gpuwhy check --config /etc/gpuwhy`"
