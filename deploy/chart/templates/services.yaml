{{- range $role, $port := include "fanwire.roles" . | fromYaml }}
{{- $values := get $.Values $role }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fanwire.name" $ }}-{{ $role }}
  labels:
    {{- include "fanwire.labels" $ | nindent 4 }}
  {{- with $values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $values.service.type }}
  selector:
    {{- include "fanwire.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  ports:
    - { name: api, port: {{ $port }}, targetPort: api }
    {{- range $values.tcpPorts }}
    - { name: tcp-{{ . }}, port: {{ . }} }
    {{- end }}
{{- end }}
---
# Nodes dial every coordinator, and do so before it is ready, so that it starts with a full view.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fanwire.name" . }}-coordinator-peers
  labels:
    {{- include "fanwire.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "fanwire.selector" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
  ports:
    - { name: api, port: 8082, targetPort: api }
---
# Apart from the others, so that making one of those a LoadBalancer does not publish metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fanwire.name" . }}-metrics
  labels:
    {{- include "fanwire.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "fanwire.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
