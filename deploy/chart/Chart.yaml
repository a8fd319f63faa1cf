apiVersion: v2
name: fanwire
description: Carries messages from a broker to browsers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
