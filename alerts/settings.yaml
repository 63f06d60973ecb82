# The settings of the alert rules. After a change, run: python3 dev.py generate

# How long a holder may be idle before it gets a ticket and counts as reclaimable.
idle_allowance: 1h
# How long each condition must hold before its alert fires.
blocked_for: 3m
stuck_for: 15m
waiting_warning_for: 15m
waiting_critical_for: 1h
blind_for: 10m
# How long an alert outlasts a gap, such as a missed scrape or a pod being replaced. At least two scrape intervals.
bridge: 2m
# How often the rules are evaluated. At most half of `bridge`.
interval: 30s
# A node that has one of these resources should have an agent.
agent_resources: nvidia[.]com/.+
