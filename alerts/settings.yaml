# The settings of the alert rules. After a change, run: python3 dev.py generate

# How long a holder may be idle before it gets a ticket and counts as reclaimable.
idle_allowance: 1h
# How long each condition must hold before its alert fires.
blocked_for: 3m
stuck_for: 15m
waiting_warning_for: 15m
waiting_critical_for: 1h
not_advertised_for: 15m
unhealthy_for: 5m
unreserved_for: 15m
blind_for: 10m
# How long GPUAdmissionFailing goes on after the last rejected pod. At least four scrape intervals.
rejection_window: 15m
# How long an alert outlasts a gap, such as a missed scrape or a pod being replaced. At least two scrape intervals.
bridge: 2m
# How often the rules are evaluated. At most half of `bridge`.
interval: 30s
# A node that has one of these resources should have an agent.
agent_resources: (.+[.])?(nvidia|amd|intel)[.]com(/(gpu.*|mig-.+|.px_nps.+|i915|xe))?
