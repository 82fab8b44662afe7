apiVersion: v2
name: sluice
description: Serves a language model over OpenAI's HTTP API and gRPC
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
