apiVersion: v2
name: acceld
description: Lends each node's accelerators over gRPC
version: 0.1.0
appVersion: 0.1.0
