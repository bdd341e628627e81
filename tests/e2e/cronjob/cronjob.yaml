# Submits report.yaml every night. See README.md for the Secret and the ConfigMap that this needs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reports
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nightly
rules:
  - {apiGroups: [towline.dev], resources: [dispatches], verbs: [create, get, list, watch]}
  - {apiGroups: [towline.dev], resources: [workerpools], resourceNames: [nightly], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects: [{kind: ServiceAccount, name: nightly}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      backoffLimit: 0  # each submit starts a new run
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          containers:
            - name: submit
              image: towline-operator:0.1.0
              command: [towline, submit, /workflow/report.yaml]
              volumeMounts: [{name: workflow, mountPath: /workflow}]
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
          volumes:
            - name: workflow
              configMap: {name: nightly-workflow}
