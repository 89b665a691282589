format: 1
trigger: "cancel"
taken: "2027-01-02T09:44:11.578Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4715"
  name: "locks"
  uid: 54321
  restart: 0
  elapsed_s: 9
  nodes:
    - "node1"
verdict:
  class: "file-lock"
  fault: "job"
  confidence: "medium"
  summary: "Process 298 (flock on node1) waits for a lock on a file, in flock, called from flock+0x280a."
  ranks: []
  evidence:
    - "The lock on /mnt/lab/home/lock is held by process 295 (flock), which is in wait4, called from flock+0x298c."
    - "It has not moved for at least 10s."
    - "The job last wrote output 9s ago."
  advice: "Find the lock's holder. If it is gone, remove the stale lock file; give each job its own cache directory."
  nodes: []
  mount: null
  signature: "file-lock-b2b6d91b"
requeue:
  recommended: false
  reason: "a rerun would probably hang in the same place"
  action: null
memory:
  node: "node1"
  usage_bytes: 2547712
  peak_bytes: 2551808
  limit_bytes: 268435456
  oom_kills: 0
  pressure_percent: null
  breakdown:
    anon: 987136
    file: 0
    kernel: 606208
    shmem: 12288
  shared: false
groups:
  - threads: 1
    ranks: ""
    process: "flock"
    pids: [298]
    suspect: true
    idle: false
    frames:
      - {function: "locks_lock_inode_wait", kind: "kernel", internal: true}
      - {function: "__se_sys_flock", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "flock", kind: "native", file: "./io/../sysdeps/unix/syscall-template.S", line: 120, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "flock"}
      - {function: "??", kind: "native", module: "/usr/bin/flock", build_id: "a5fd7bb322f2f9daf9b6144353b71363992a81b6", offset: 10250}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/flock", build_id: "a5fd7bb322f2f9daf9b6144353b71363992a81b6", offset: 12049}
  - threads: 1
    ranks: ""
    process: "flock"
    pids: [295]
    suspect: false
    idle: false
    frames:
      - {function: "do_wait", kind: "kernel", internal: true}
      - {function: "kernel_wait4", kind: "kernel", internal: true}
      - {function: "__x64_sys_wait4", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "wait4", kind: "native", file: "./posix/../sysdeps/unix/sysv/linux/wait4.c", line: 30, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "wait4"}
      - {function: "??", kind: "native", module: "/usr/bin/flock", build_id: "a5fd7bb322f2f9daf9b6144353b71363992a81b6", offset: 10636}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/flock", build_id: "a5fd7bb322f2f9daf9b6144353b71363992a81b6", offset: 12049}
  - threads: 1
    ranks: ""
    process: "slurm_script"
    pids: [287]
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
  - threads: 1
    ranks: ""
    process: "sh"
    pids: [296]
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
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 27707}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18031}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18305}
nodes:
  - name: "node1"
    ranks: ""
    peak_bytes: 2551808
    limit_bytes: 268435456
missing_nodes: []
gaps: []
output_tail: []
