format: 1
trigger: "oom"
taken: "2027-01-02T09:44:02.350Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4713"
  name: "oom"
  uid: 54321
  restart: 0
  elapsed_s: 0
  nodes:
    - "node1"
verdict:
  class: "oom-kill"
  fault: "job"
  confidence: "high"
  summary: "The kernel killed process 11429 (tail) for lack of memory: the job peaked at 100 MiB of its 100 MiB limit."
  ranks: []
  evidence:
    - "When it was killed, it held 98.9 MiB of heap and other private memory."
    - "The kernel's log says: Memory cgroup out of memory: Killed process 11429 (tail) total-vm:104068kB, anon-rss:101248kB, file-rss:1704kB, shmem-rss:0kB, UID:54321 pgtables:236kB"
    - "The job was still writing output."
  advice: "Ask for more memory, or use less."
  nodes: []
  mount: null
  signature: "oom-kill-96c5880c"
requeue:
  recommended: false
  reason: "a rerun would run short of memory again"
  action: null
memory:
  node: "node1"
  usage_bytes: 1036288
  peak_bytes: 104857600
  limit_bytes: 104857600
  oom_kills: 1
  pressure_percent: null
  breakdown:
    anon: 524288
    file: 0
    kernel: 196608
    shmem: 12288
  shared: false
groups: []
nodes:
  - name: "node1"
    ranks: ""
    peak_bytes: 104857600
    limit_bytes: 104857600
missing_nodes: []
gaps: []
output_tail: []
