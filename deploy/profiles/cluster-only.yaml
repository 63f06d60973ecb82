# No host access at all. Waits, causes and stuck holders are known; idle ones are not.
agents:
  enabled: false
