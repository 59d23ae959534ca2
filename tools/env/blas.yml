# The CPU backend's matrix products. It is loaded at run time, so a change here rebuilds nothing.
channels: [conda-forge]
dependencies:
  - libopenblas=0.3.34=pthreads*
