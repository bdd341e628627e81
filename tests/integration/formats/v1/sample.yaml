apiVersion: towline.dev/v1alpha1
kind: Dispatch
metadata:
  name: sample
spec:
  source: |
    import towline

    def square(value):
        print("square of", value)
        return value * value

    def pair(values):
        return towline.counter("tickets").next(), values

    def long(pair):
        return [list(pair)] + ["padding"] * 500
  tasks:
    - {name: squares, call: square, forEach: [1, 2, 3], args: [{$item: value}]}
    - {name: pair, call: pair, args: [{$from: squares}]}
    - {name: long, call: long, args: [{$from: pair}], cache: true, cacheTtl: 36000d}
    - {name: file, command: [echo, hello], stdout: out.txt, outputs: {out: out.txt}}
  result: {$from: long, path: [0]}
