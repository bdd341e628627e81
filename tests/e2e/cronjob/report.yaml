# The workflow. It signs tonight's report with a key from a Secret, and files it on a shared volume.
apiVersion: towline.dev/v1alpha1
kind: WorkerPool
metadata:
  name: nightly
spec:
  maxWorkers: 2
  secrets: [report-key]
  template:
    spec:
      securityContext: {fsGroup: 65532}
      volumes:
        - name: reports
          persistentVolumeClaim: {claimName: reports}
      containers:
        - name: worker
          volumeMounts: [{name: reports, mountPath: /reports}]
---
apiVersion: towline.dev/v1alpha1
kind: Dispatch
metadata:
  name: report
spec:
  concurrencyKey: nightly-report  # if last night's is still running, tonight's waits for it
  timeout: 6h
  ttlAfterFinished: 14d
  parameters: {folder: /reports}
  defaults: {pool: nightly}
  source: |
    import hmac, os
    from pathlib import Path

    def measure(sensor):
        return 20 + sensor

    def publish(readings, folder, task_metadata):
        text = " ".join(map(str, readings))
        signature = hmac.new(os.environ["KEY"].encode(), text.encode(), "sha256").hexdigest()
        Path(folder, task_metadata["dispatch_name"] + ".txt").write_text(f"{text}\n{signature}\n")
        return {"reports": len(list(Path(folder).glob("*.txt"))), "signature": signature}

    def notify(task_metadata):
        for failure in task_metadata["failures"]:
            print("tonight's report failed:", failure["task"], failure["message"])
  tasks:
    - name: measure
      call: measure
      forEach: {range: 3}
      args: [{$item: value}]
    - name: publish
      call: publish
      args: [{$from: measure}, {$param: folder}]
      env:
        KEY: {$secret: {name: report-key, key: REPORT_KEY}}
    - name: notify
      call: notify
      runIf: failed
