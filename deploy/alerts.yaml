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

      - alert: QuorateSlowCommits
        expr: histogram_quantile(0.99, rate(quorate_commit_latency_seconds_bucket[5m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One payment in a hundred takes {{ $value }} s to commit at {{ $labels.instance }}."

      - alert: QuorateManyFailures
        expr: sum by (instance, reason) (rate(quorate_transaction_failures_total[5m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Transactions keep failing as {{ $labels.reason }} at {{ $labels.instance }}."

      - alert: QuorateSignerAway
        expr: quorate_signer_fault == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The key of {{ $labels.instance }} cannot sign, so it does not vote. 'quorate status' says why."

      - alert: QuorateDiskFilling
        expr: quorate_disk_free_bytes / quorate_disk_size_bytes < 0.15 or predict_linear(quorate_disk_free_bytes[6h], 3 * 86400) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within three days."

      - alert: QuorateDiskFull
        expr: quorate_disk_free_bytes < 2 ^ 30
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has under 1 GiB of disk left, and ends when a write fails."

      - alert: QuorateCertificateExpiring
        expr: quorate_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "A certificate of {{ $labels.instance }} expires within two weeks. Replace its files; it needs no restart."

      - alert: QuorateAccessFileBroken
        expr: quorate_rpc_access_broken == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use a changed token, certificate or access file. Its log says which."

      - alert: QuorateCallersDenied
        expr: rate(quorate_rpc_denied_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing callers. Its log has their addresses."
