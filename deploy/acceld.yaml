# A config file to start from; docs/security.md has every key. SIGHUP reloads the tenants.
listen: [127.0.0.1:7420]
drain_timeout: 30s
budget:
  cuda: 90%

tenants:
  ops:
    users: [root]
    admin: true
  ci:
    # `accelctl token` makes a token, and prints the line to put here.
    tokens: []
    devices: [cuda, vulkan]
    budget: 16 GiB
    soft_budget: 12 GiB
    max_sessions: 32
    max_kernel_time: 30s
