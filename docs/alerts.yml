# Prometheus alert rules for Ferryline. Tune the thresholds to your store and your load.
groups:
  - name: ferryline
    rules:
      - alert: FerrylineDamage
        expr: increase(ferryline_writes_total{outcome="corrupt"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A write met a damaged object. The log names it.
      - alert: FerrylineWritesInDoubt
        expr: increase(ferryline_writes_total{outcome="in_doubt"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The store gave no verdict on a commit. Its clients must look it up or send again.
      - alert: FerrylineStoreUnavailable
        expr: rate(ferryline_writes_total{outcome="unavailable"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Writes keep failing on the object store. Check its address and its space.
      - alert: FerrylineStoreTakesNoWrites
        expr: ferryline_store_unwritable > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store is full, throttles or refuses the credentials. The log has the cause.
      - alert: FerrylineStalled
        expr: ferryline_queue_entries > 0 and on (job, instance) rate(ferryline_publish_duration_seconds_count[5m]) == 0 and on (job, instance) rate(ferryline_forwards_total{outcome="answered"}[5m]) == 0 and on (job, instance) ferryline_http_streams == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Writes are waiting and nothing is being published.
      - alert: FerrylinePanic
        expr: increase(ferryline_evictions_total{reason="panic"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An actor panicked and was replaced. Please report it, with the log.
      - alert: FerrylineOverloaded
        expr: rate(ferryline_writes_total{outcome="overloaded"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Writes reach their deadline in the queue. Spread them over more branches.
      - alert: FerrylineSlowWrites
        expr: histogram_quantile(0.99, rate(ferryline_write_duration_seconds_bucket[5m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One write in a hundred takes over 2.5 s.
      - alert: FerrylineSharedBranch
        expr: rate(ferryline_lost_races_total[5m]) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Processes take turns on a branch. Check peers.listen, and that they can reach each other.
      - alert: FerrylineTooFewActors
        expr: rate(ferryline_evictions_total{reason="capacity"}[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More branches are in use than max_actors.
      - alert: FerrylineCompactionFailing
        expr: increase(ferryline_compactions_total{outcome="failed"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Compactions keep failing, so commits will slow down. The log has the cause.
      - alert: FerrylineCleanupFailing
        expr: increase(ferryline_cleanups_total{outcome="failed"}[3h]) > 1
        labels: {severity: warning}
        annotations:
          summary: Cleanups keep failing, so the store grows. The log has the cause.
      - alert: FerrylineBranchFailing
        expr: time() - ferryline_branch_last_error_timestamp_seconds < 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The branch {{ $labels.branch }} keeps failing. `ferryline status` has its last error.
      - alert: FerrylineBranchStuck
        expr: ferryline_branch_oldest_wait_seconds > 20 and on (job, instance) ferryline_http_streams == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Writes to the branch {{ $labels.branch }} wait for over 20 s.
      - alert: FerrylineCheckpointsFailing
        expr: increase(ferryline_checkpoints_total{outcome="failed"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Checkpoints keep failing, and writes will come to wait for them. The log has the cause.
      - alert: FerrylineWritesWaitForCheckpoints
        expr: rate(ferryline_checkpoint_waits_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Checkpoints do not keep up with the writes.
      - alert: FerrylineStoreStalling
        expr: sum without (outcome) (rate(ferryline_hedges_total{outcome="won"}[5m])) > 0.02 * sum without (op) (rate(ferryline_store_requests_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of requests stall until a second copy overtakes them. The store or the network is unwell.
      - alert: FerrylineForwardingFailing
        expr: rate(ferryline_peer_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot reach the one that commits. Check the peer port and peers.advertise.
      - alert: FerrylineShortOfMemory
        expr: rate(ferryline_memory_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Work is refused for lack of memory. Raise the budget, or move large queries elsewhere.
      - alert: FerrylineConsumerLagging
        expr: ferryline_consumer_lag_seconds > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The consumer {{ $labels.consumer }} of {{ $labels.branch }} is a day behind. Cleanup waits only for retention.max_consumer_lag.
      - alert: FerrylineConsumerStranded
        expr: ferryline_consumer_stranded > 0
        labels: {severity: critical}
        annotations:
          summary: The consumer {{ $labels.consumer }} of {{ $labels.branch }} cannot go on. `ferryline consumer list` says why.
