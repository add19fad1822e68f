{{- if .Values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  model: "{{ .Values.version }}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
    spec:
      containers:
        - name: server
          image: "example.com/model:{{ .Values.version }}"
          {{- if .Values.verbose }}
          args: [--verbose]
          {{- end }}
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: {port: 8080}
          resources:
            limits:
              nvidia.com/gpu: 1
{{- end }}
