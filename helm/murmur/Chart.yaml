apiVersion: v2
name: murmur
description: AI agents as an A2A service, each session in a locked Pod of its own.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
