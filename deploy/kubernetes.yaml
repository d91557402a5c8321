# Two replicas in front of engines that you already run. docs/deployment.md says how to make the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: descant
data:
  descant.toml: |
    [models.qwen]
    model = "Qwen/Qwen3-8B"
    engine = "vllm"
    engine_url = ["http://qwen:8000"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: descant
spec:
  replicas: 2
  selector:
    matchLabels: {app: descant}
  template:
    metadata:
      labels: {app: descant}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # their variables would start with DESCANT_, as options do
      terminationGracePeriodSeconds: 50  # longer than preStop and the drain timeout together
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: descant
          image: registry.example/descant:0.1.0
          args: [serve, --config, /etc/descant/descant.toml]
          # Named one by one, so that a pod cannot start with a store or a sealing key of its own.
          env:
            - name: DESCANT_API_KEY
              valueFrom: {secretKeyRef: {name: descant, key: api-key}}
            - name: DESCANT_SEAL_KEY
              valueFrom: {secretKeyRef: {name: descant, key: seal-key}}
            - name: DESCANT_STORE
              valueFrom: {secretKeyRef: {name: descant, key: store}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: descant, key: hf-token, optional: true}}
          ports:
            - {name: http, containerPort: 8000}
          # /health fails while the engines are down. A restart would not help, so only readiness asks it.
          startupProbe: {tcpSocket: {port: http}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}  # the Service must drop the pod before its port closes
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/descant}
            - {name: home, mountPath: /home/descant}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: descant}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: descant
spec:
  selector: {app: descant}
  ports:
    - {name: http, port: 8000, targetPort: http}
