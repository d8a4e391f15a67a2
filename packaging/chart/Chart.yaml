apiVersion: v2
name: postern
description: Sandboxes for AI agents, in microVMs whose only way out is a policy gateway
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
