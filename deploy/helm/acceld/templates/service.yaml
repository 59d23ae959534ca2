# A headless service: its name resolves to every ready pod, and clients choose among them.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "acceld.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "acceld.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
