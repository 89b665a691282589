format: 1
trigger: "cancel"
taken: "2027-01-02T09:44:39.813Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4716"
  name: "reader"
  uid: 54321
  restart: 0
  elapsed_s: 6
  nodes:
    - "node1"
verdict:
  class: "fuse-hang"
  fault: "filesystem"
  confidence: "medium"
  summary: "Process 803 (victim on node1) is stuck on a FUSE mount at /mnt/scratch, whose daemon does not answer."
  ranks: []
  evidence:
    - "Process 803 (victim on node1) waits in read, called from main (victim.c:114)."
    - "It waits for /mnt/scratch/data.bin, on /mnt/scratch (fuse.stallfs from deadserver:/export)."
    - "In the kernel it is in request_wait_answer < fuse_chan_send < fuse_direct_io < __fuse_direct_IO < generic_file_read_iter."
    - "The wait has lasted at least 6.1s."
  advice: "Restart the mount's daemon, or have root abort its connection in /sys/fs/fuse/connections. Then rerun."
  nodes: []
  mount: "/mnt/scratch"
  signature: "fuse-hang-c34c5e25"
requeue:
  recommended: true
  reason: "the fault is in a filesystem, so a later rerun should get further"
  action: "not requeued: the job did not ask for it"
memory:
  node: "node1"
  usage_bytes: 1617920
  peak_bytes: 2039808
  limit_bytes: 268435456
  oom_kills: 0
  pressure_percent: null
  breakdown:
    anon: 757760
    file: 0
    kernel: 409600
    shmem: 12288
  shared: false
groups:
  - threads: 1
    ranks: ""
    process: "victim"
    pids: [803]
    suspect: true
    idle: false
    frames:
      - {function: "request_wait_answer", kind: "kernel"}
      - {function: "fuse_chan_send", kind: "kernel", internal: true}
      - {function: "fuse_direct_io", kind: "kernel", internal: true}
      - {function: "__fuse_direct_IO", kind: "kernel", internal: true}
      - {function: "generic_file_read_iter", kind: "kernel", internal: true}
      - {function: "fuse_file_read_iter", kind: "kernel", internal: true}
      - {function: "vfs_read", kind: "kernel", internal: true}
      - {function: "ksys_read", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "read", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/read.c", line: 26, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "read"}
      - {function: "main", kind: "native", file: "/mnt/src/stuck/victim.c", line: 114, module: "/mnt/bin/victim"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/mnt/bin/victim", internal: true}
  - threads: 1
    ranks: ""
    process: "slurm_script"
    pids: [802]
    suspect: false
    idle: true
    frames:
      - {function: "do_wait", kind: "kernel", internal: true}
      - {function: "kernel_wait4", kind: "kernel", internal: true}
      - {function: "__x64_sys_wait4", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "wait4", kind: "native", file: "./posix/../sysdeps/unix/sysv/linux/wait4.c", line: 30, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "wait4"}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 48320}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 48890}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 54832}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 29553}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 25103}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 56261}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18191}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18305}
nodes:
  - name: "node1"
    ranks: ""
    peak_bytes: 2039808
    limit_bytes: 268435456
missing_nodes: []
gaps: []
output_tail: []
