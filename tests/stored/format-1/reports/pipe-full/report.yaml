format: 1
trigger: "cancel"
taken: "2027-01-02T09:44:11.579Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4714"
  name: "pipe"
  uid: 54321
  restart: 0
  elapsed_s: 9
  nodes:
    - "node1"
verdict:
  class: "pipe-full"
  fault: "job"
  confidence: "medium"
  summary: "Process 317 (yes on node1) is blocked writing to a pipe that nobody drains, in write, called from yes+0x5246."
  ranks: []
  evidence:
    - "Its standard output is a pipe whose other end is held by process 324 (python3), which is in clock_nanosleep, called from <module> (<string>:1)."
    - "It has not moved for at least 10s."
    - "The job last wrote output 9s ago."
  advice: "Make the reader drain the pipe while it waits, or send that output to a file."
  nodes: []
  mount: null
  signature: "pipe-full-e7d0479d"
requeue:
  recommended: false
  reason: "a rerun would probably hang in the same place"
  action: null
memory:
  node: "node1"
  usage_bytes: 11374592
  peak_bytes: 11374592
  limit_bytes: 268435456
  oom_kills: 0
  pressure_percent: null
  breakdown:
    anon: 3563520
    file: 6758400
    kernel: 610304
    shmem: 12288
  shared: false
groups:
  - threads: 1
    ranks: ""
    process: "yes"
    pids: [317]
    suspect: true
    idle: false
    frames:
      - {function: "anon_pipe_write", kind: "kernel", internal: true}
      - {function: "vfs_write", kind: "kernel", internal: true}
      - {function: "ksys_write", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "write", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/write.c", line: 26, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "write"}
      - {function: "??", kind: "native", module: "/usr/bin/yes", build_id: "0a178eaa2012cd2beae5d85363e77172751ac7ea", offset: 21062}
      - {function: "??", kind: "native", module: "/usr/bin/yes", build_id: "0a178eaa2012cd2beae5d85363e77172751ac7ea", offset: 10910}
      - {function: "??", kind: "native", module: "/usr/bin/yes", build_id: "0a178eaa2012cd2beae5d85363e77172751ac7ea", offset: 9486}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/yes", build_id: "0a178eaa2012cd2beae5d85363e77172751ac7ea", offset: 9585}
  - threads: 1
    ranks: ""
    process: "python3"
    pids: [324]
    suspect: false
    idle: false
    frames:
      - {function: "clock_nanosleep", kind: "native", file: "./time/../sysdeps/unix/sysv/linux/clock_nanosleep.c", line: 71, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "clock_nanosleep"}
      - {function: "??", kind: "native", module: "/usr/bin/python3.11", build_id: "571d98e01096d5c1c32420d229a6731a0a50d2a0", offset: 6120628, internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/python3.11", build_id: "571d98e01096d5c1c32420d229a6731a0a50d2a0", offset: 5527907, internal: true}
      - {function: "PyObject_Vectorcall", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "<module>", kind: "python", file: "<string>", line: 1}
      - {function: "PyEval_EvalCode", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/python3.11", build_id: "571d98e01096d5c1c32420d229a6731a0a50d2a0", offset: 6585751, internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/python3.11", build_id: "571d98e01096d5c1c32420d229a6731a0a50d2a0", offset: 6575855, internal: true}
      - {function: "PyRun_StringFlags", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "PyRun_SimpleStringFlags", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "Py_RunMain", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "Py_BytesMain", kind: "native", module: "/usr/bin/python3.11", internal: true}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/usr/bin/python3.11", internal: true}
  - threads: 1
    ranks: ""
    process: "slurm_script"
    pids: [311]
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
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 26208}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 25103}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 56261}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18191}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/dash", build_id: "be6397ddffc3e384c505d7deab3bed190c884df9", offset: 18305}
nodes:
  - name: "node1"
    ranks: ""
    peak_bytes: 11374592
    limit_bytes: 268435456
missing_nodes: []
gaps: []
output_tail: []
