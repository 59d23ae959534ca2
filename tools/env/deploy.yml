# What the tests of deploy/ add. They skip where the host lacks the packages in .ci/run.
channels: [conda-forge]
dependencies:
  - docker-compose=5
  - etcd=3.4
  - kubernetes-helm=4.2
  - kubernetes-server=1.34 # --no-deps
