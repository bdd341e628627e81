# Each night: total yesterday's orders of every region in euros, and publish the report.
apiVersion: towline.dev/v1alpha1
kind: WorkerPool
metadata:
  name: sales
spec:
  maxWorkers: 4
  secrets: [sales]
  template:
    spec:
      containers:
        - name: worker
          envFrom: [{secretRef: {name: warehouse}}]  # the bucket's credentials
---
# One region's day. Other workflows can run it too.
apiVersion: towline.dev/v1alpha1
kind: DispatchTemplate
metadata:
  name: region-sales
spec:
  parameters: {warehouse: "", rates: "", day: "", region: ""}
  requiredParameters: [warehouse, rates, day, region]
  source: |
    import csv, json
    from pathlib import Path

    def total(region):
        rates = json.loads(Path("rates.json").read_text())
        with open("orders.csv", newline="") as file:
            euros = [float(row["amount"]) / rates[row["currency"]] for row in csv.DictReader(file)]
        refunds = sum(-each for each in euros if each < 0)
        return {"region": region, "orders": len(euros), "euros": round(sum(euros), 2), "refunds": round(refunds, 2)}
  tasks:
    - name: total
      call: total
      args: [{$param: region}]
      pool: sales
      inputs:
        orders.csv: {$concat: [{$param: warehouse}, /orders/, {$param: day}, /, {$param: region}, .csv]}
        rates.json: {$concat: [{$param: rates}, /, {$param: day}, .json]}
      throttle: {key: rates-service, concurrency: 2, rate: 5/s}  # for all runs together, backfills too
      retries: {onError: 3, backoff: 30s}
---
apiVersion: towline.dev/v1alpha1
kind: DispatchTemplate
metadata:
  name: sales-report
spec:
  parameters:
    warehouse: s3://warehouse
    rates: https://rates.example.org/daily
    regions: [emea, americas, apac]
    refundLimit: 1000
    day: ""
  requiredParameters: [day]
  timeout: 20h
  notify:
    - {"on": [failed, approval], urlFrom: {secret: sales, key: SLACK_URL}, format: slack}
  defaults: {pool: sales}
  source: |
    import json
    from pathlib import Path

    def summarize(regions):
        return {key: sum(each[key] for each in regions) for key in ("orders", "euros", "refunds")}

    def write_report(day, regions, summary):
        Path("report.json").write_text(json.dumps({"day": day, "regions": regions} | summary))
  tasks:
    - name: regions
      template: region-sales
      forEach: {$param: regions}
      kwargs: {warehouse: {$param: warehouse}, rates: {$param: rates}, day: {$param: day}, region: {$item: value}}
    - name: summary
      call: summarize
      args: [{$from: regions}]
    - name: review  # on most nights this is skipped, and the report goes out
      when: {gt: [{$from: summary, path: [refunds]}, {$param: refundLimit}]}
      approval:
        message: {$concat: ["Refunds on ", {$param: day}, " came to ", {$from: summary, path: [refunds]}, " euros. Publish?"]}
        approvers: [finance]
      timeout: 12h
    - name: report
      call: write_report
      args: [{$param: day}, {$from: regions}, {$from: summary}]
      dependsOn: [review]
      when: {gt: [{$from: summary, path: [orders]}, 0]}
      outputs: {report: report.json}
      publish: {report: {$concat: [{$param: warehouse}, /reports/, {$param: day}, .json]}}
    - name: settle  # gives the dashboard's cache time to expire
      sleep: 2s
      dependsOn: [report]
      ifSkipped: skip
    - name: announce  # with no orders there is no report, so this is skipped too
      command: [echo, published, {$param: day}]
      dependsOn: [settle]
      ifSkipped: skip
---
apiVersion: towline.dev/v1alpha1
kind: DispatchSchedule
metadata:
  name: sales-report
spec:
  cron: "30 2 * * *"
  timezone: Europe/Berlin
  timeParameters:
    day: {format: "%Y-%m-%d", offsetDays: -1}
  overlap: queue
  catchUp: all
  dispatch: {template: sales-report}
