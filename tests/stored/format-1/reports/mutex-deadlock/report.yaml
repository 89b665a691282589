format: 1
trigger: "timeout"
taken: "2027-01-02T09:44:28.424Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4712"
  name: "journal"
  uid: 54321
  restart: 0
  elapsed_s: 26
  nodes:
    - "node1"
verdict:
  class: "mutex-deadlock"
  fault: "job"
  confidence: "high"
  summary: "Process 323 (abba on node1) is deadlocked: update_index (abba.c:11) and flush_journal (abba.c:18) wait for each other."
  ranks: []
  evidence:
    - "Thread 327, in update_index (abba.c:11), waits for mutex journal_lock, which thread 328 holds."
    - "Thread 328, in flush_journal (abba.c:18), waits for mutex index_lock, which thread 327 holds."
    - "It has not moved for at least 27s."
    - "The job last wrote output 26s ago."
  advice: "Take these locks in the same order everywhere, and release each on every path, also before a fork."
  nodes: []
  mount: null
  signature: "mutex-deadlock-fbbd84e2"
requeue:
  recommended: false
  reason: "a rerun would probably hang in the same place"
  action: null
memory:
  node: "node1"
  usage_bytes: 888832
  peak_bytes: 1921024
  limit_bytes: 268435456
  oom_kills: 0
  pressure_percent: null
  breakdown:
    anon: 471040
    file: 0
    kernel: 385024
    shmem: 12288
  shared: false
groups:
  - threads: 1
    ranks: ""
    process: "abba"
    pids: [323]
    suspect: true
    idle: false
    frames:
      - {function: "futex_wait", kind: "native", file: "./nptl/../sysdeps/nptl/futex-internal.h", line: 146, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "lll_lock_wait", kind: "native", file: "./nptl/lowlevellock.c", line: 49, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "lll_mutex_lock_optimized", kind: "native", file: "./nptl/pthread_mutex_lock.c", line: 48, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "pthread_mutex_lock", kind: "native", file: "./nptl/pthread_mutex_lock.c", line: 93, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "pthread_mutex_lock"}
      - {function: "update_index", kind: "native", file: "/mnt/src/abba.c", line: 11, module: "/mnt/bin/abba"}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "abba"
    pids: [323]
    suspect: true
    idle: false
    frames:
      - {function: "futex_wait", kind: "native", file: "./nptl/../sysdeps/nptl/futex-internal.h", line: 146, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "lll_lock_wait", kind: "native", file: "./nptl/lowlevellock.c", line: 49, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "lll_mutex_lock_optimized", kind: "native", file: "./nptl/pthread_mutex_lock.c", line: 48, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "pthread_mutex_lock", kind: "native", file: "./nptl/pthread_mutex_lock.c", line: 93, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "pthread_mutex_lock"}
      - {function: "flush_journal", kind: "native", file: "/mnt/src/abba.c", line: 18, module: "/mnt/bin/abba"}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "abba"
    pids: [323]
    suspect: false
    idle: false
    frames:
      - {function: "futex_abstimed_wait_common64", kind: "native", file: "./nptl/futex-internal.c", line: 57, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "futex_abstimed_wait_common", kind: "native", file: "./nptl/futex-internal.c", line: 87, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "pthread_clockjoin_ex", kind: "native", file: "./nptl/pthread_join_common.c", line: 102, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "pthread_join"}
      - {function: "main", kind: "native", file: "/mnt/src/abba.c", line: 27, module: "/mnt/bin/abba"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/mnt/bin/abba", internal: true}
  - threads: 1
    ranks: ""
    process: "slurm_script"
    pids: [316]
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
    peak_bytes: 1921024
    limit_bytes: 268435456
missing_nodes: []
gaps: []
output_tail: []
