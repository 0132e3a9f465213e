# Prometheus alert rules, for a scrape job named "quorate". docs/runbooks.md says what to do about each.
groups:
  - name: quorate
    rules:
      - alert: QuorateNodeDown
        expr: up{job="quorate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. The last line of its log says why it ended."

      - alert: QuorateChainStalled
        expr: quorate_stalled == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} sees no payments commit. 'quorate status' names who is waited for."

      - alert: QuorateDoubleVote
        expr: quorate_evidence_validators > 0
        labels: { severity: critical }
        annotations:
          summary: "A validator has voted twice. 'quorate status' names it; its key should be replaced."

      - alert: QuorateDataDamaged
        expr: quorate_damaged == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has damaged data. 'quorate status' shows how far it has mended it."

      - alert: QuorateDamageKept
        expr: quorate_damage_kept > 0 unless quorate_damaged == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has mended damaged data. Check its disk, then empty data/damaged."

      - alert: QuorateThreadHung
        expr: quorate_hung == 1
        labels: { severity: critical }
        annotations:
          summary: "A thread of {{ $labels.instance }} is stuck. 'quorate status' names it; check the disk, or restart."

      - alert: QuorateNoSpareValidator
        expr: quorate_spare_validators == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One more failure stops the chain. Put off all maintenance."

      - alert: QuorateValidatorUnreachable
        expr: quorate_validator_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not hear {{ $labels.validator }}."

      - alert: QuorateNotReady
        expr: quorate_ready == 0 unless quorate_stalled == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still syncing or recovering, or is no longer a member."

      - alert: QuorateClockSkew
        expr: abs(quorate_clock_skew_seconds) > 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clocks of {{ $labels.instance }} and {{ $labels.validator }} are {{ $value }} s apart."

      - alert: QuorateViewChanges
        expr: increase(quorate_view_changes_total[10m]) > 30
        labels: { severity: warning }
        annotations:
          summary: "Primaries keep being replaced. 'quorate status' names a slow link or disk; if there is none, check the clocks."

      - alert: QuorateSlowLink
        expr: avg_over_time(quorate_link_slow[5m]) > 0.5
        labels: { severity: warning }
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.validator }} holds up blocks."

      - alert: QuorateSlowDisk
        expr: avg_over_time(quorate_disk_slow[5m]) > 0.5
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.validator }} holds up blocks, as {{ $labels.instance }} sees it."

      - alert: QuorateTimeAhead
        expr: quorate_time_ahead_seconds > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The last block is dated {{ $value }} s ahead of the clock of {{ $labels.instance }}."

      - alert: QuorateSlowPayments
        expr: quorate_oldest_pending_seconds > 10 unless quorate_stalled == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Payments wait {{ $value }} s at {{ $labels.instance }}. The load is near the network's limit."
