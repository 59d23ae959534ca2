{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- merge (include "acceld.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  # The alerts expect the job "acceld".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "acceld.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
