format: 1
trigger: "timeout"
taken: "2027-01-02T09:44:28.487Z"
pasted: false
job:
  scheduler: "slurm"
  id: "4711"
  name: "solver"
  uid: 54321
  restart: 0
  elapsed_s: 26
  nodes:
    - "node1"
    - "node2"
verdict:
  class: "collective-mismatch"
  fault: "job"
  confidence: "medium"
  summary: "Rank 1 (node1) is in MPI_Recv, called from receive_halo (mpi_straggler.c:9), while ranks 0,2-3 wait in MPI_Allreduce."
  ranks: [1]
  evidence:
    - "Ranks 0,2-3 wait in MPI_Allreduce, called from global_residual (mpi_straggler.c:15)."
    - "None of them has moved for at least 0.2s."
    - "2 other threads are idle, and not the cause: 1 in libopen-pal.so.40.30.2 and 1 in libpmix.so.2.6.2."
    - "The job last wrote output 26s ago."
  advice: "Find out why no rank sends the message that is being waited for."
  nodes: []
  mount: null
  signature: "collective-mismatch-0ad9ef54"
requeue:
  recommended: false
  reason: "a rerun would probably hang in the same place"
  action: null
memory:
  node: "node1"
  usage_bytes: 23515136
  peak_bytes: 24645632
  limit_bytes: 1073741824
  oom_kills: 0
  pressure_percent: null
  breakdown:
    anon: 11149312
    file: 2293760
    kernel: 1650688
    shmem: 8409088
  shared: false
groups:
  - threads: 1
    ranks: "1"
    process: "mpi_straggler"
    pids: [344]
    suspect: true
    idle: false
    frames:
      - {function: "sched_yield", kind: "native", file: "./posix/../sysdeps/unix/syscall-template.S", line: 120, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "mca_pml_ob1_recv", kind: "native", module: "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3/mca_pml_ob1.so", internal: true}
      - {function: "MPI_Recv", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", call: "MPI_Recv"}
      - {function: "receive_halo", kind: "native", file: "/mnt/src/mpi_straggler.c", line: 9, module: "/mnt/bin/mpi_straggler"}
      - {function: "main", kind: "native", file: "/mnt/src/mpi_straggler.c", line: 29, module: "/mnt/bin/mpi_straggler"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/mnt/bin/mpi_straggler", internal: true}
  - threads: 3
    ranks: "0,2-3"
    process: "mpi_straggler"
    pids: [343, 340, 341]
    suspect: false
    idle: false
    frames:
      - {function: "sched_yield", kind: "native", file: "./posix/../sysdeps/unix/syscall-template.S", line: 120, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "ompi_request_default_wait", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", internal: true}
      - {function: "ompi_coll_base_sendrecv_actual", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", internal: true}
      - {function: "ompi_coll_base_allreduce_intra_recursivedoubling", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", internal: true}
      - {function: "ompi_coll_base_allreduce_intra_ring", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", internal: true}
      - {function: "ompi_coll_tuned_allreduce_intra_dec_fixed", kind: "native", module: "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3/mca_coll_tuned.so", internal: true}
      - {function: "MPI_Allreduce", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4", call: "MPI_Allreduce"}
      - {function: "global_residual", kind: "native", file: "/mnt/src/mpi_straggler.c", line: 15, module: "/mnt/bin/mpi_straggler"}
      - {function: "main", kind: "native", file: "/mnt/src/mpi_straggler.c", line: 29, module: "/mnt/bin/mpi_straggler"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/mnt/bin/mpi_straggler", internal: true}
  - threads: 4
    ranks: "0-3"
    process: "mpi_straggler"
    pids: [343, 344, 340, 341]
    suspect: false
    idle: true
    frames:
      - {function: "do_sys_poll", kind: "kernel", internal: true}
      - {function: "__x64_sys_poll", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "poll", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/poll.c", line: 29, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "poll"}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libevent_core-2.1.so.7.0.1", build_id: "3378e16ccdd10834f45633d4d30bdc456205505b", offset: 154037, internal: true}
      - {function: "event_base_loop", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libevent_core-2.1.so.7.0.1", internal: true}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libopen-pal.so.40.30.2", build_id: "85e46cc75b438761041c473c7aab15698809b6f5", offset: 219630, internal: true}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 4
    ranks: "0-3"
    process: "mpi_straggler"
    pids: [343, 344, 340, 341]
    suspect: false
    idle: true
    frames:
      - {function: "epoll_wait", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/epoll_wait.c", line: 30, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "epoll_wait"}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libevent_core-2.1.so.7.0.1", build_id: "3378e16ccdd10834f45633d4d30bdc456205505b", offset: 157476, internal: true}
      - {function: "event_base_loop", kind: "native", module: "/usr/lib/x86_64-linux-gnu/libevent_core-2.1.so.7.0.1", internal: true}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/pmix2/lib/libpmix.so.2.6.2", build_id: "b49367941fbbc838bbbcadff8fabac00d58fef53", offset: 694449, internal: true}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "slurm_script"
    pids: [286]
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
    process: "srun"
    pids: [288]
    suspect: false
    idle: true
    frames:
      - {function: "futex_abstimed_wait_common64", kind: "native", file: "./nptl/futex-internal.c", line: 57, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "futex_abstimed_wait_common", kind: "native", file: "./nptl/futex-internal.c", line: 87, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "pthread_cond_wait_common", kind: "native", file: "./nptl/pthread_cond_wait.c", line: 426, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "pthread_cond_timedwait", kind: "native", file: "./nptl/pthread_cond_wait.c", line: 483, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "pthread_cond_timedwait"}
      - {function: "slurm_step_launch_wait_finish", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so", internal: true}
      - {function: "launch_p_step_wait", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/launch_slurm.so", internal: true}
      - {function: "??", kind: "native", module: "/usr/bin/srun", build_id: "9dce2c2d011ffbe49f21c4eee585116bc01bea1e", offset: 36081, internal: true}
      - {function: "srun", kind: "native", module: "/usr/bin/srun"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/usr/bin/srun", internal: true}
  - threads: 1
    ranks: ""
    process: "srun"
    pids: [288]
    suspect: false
    idle: true
    frames:
      - {function: "do_sigtimedwait", kind: "kernel", internal: true}
      - {function: "__se_sys_rt_sigtimedwait", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "sigtimedwait", kind: "native", file: "./signal/../sysdeps/unix/sysv/linux/sigtimedwait.c", line: 31, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "sigwait", kind: "native", file: "./signal/../sysdeps/unix/sysv/linux/sigwait.c", line: 28, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "sigwait"}
      - {function: "??", kind: "native", module: "/usr/bin/srun", build_id: "9dce2c2d011ffbe49f21c4eee585116bc01bea1e", offset: 74246}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "srun"
    pids: [288]
    suspect: false
    idle: true
    frames:
      - {function: "do_sys_poll", kind: "kernel", internal: true}
      - {function: "__x64_sys_poll", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "poll", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/poll.c", line: 29, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "poll"}
      - {function: "eio_handle_mainloop", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so"}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/mpi_pmix_v4.so", build_id: "41e260708542169d64bb9b99c4170f7bef59d3d3", offset: 39738, internal: true}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "srun"
    pids: [288]
    suspect: false
    idle: true
    frames:
      - {function: "do_sys_poll", kind: "kernel", internal: true}
      - {function: "__x64_sys_poll", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "poll", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/poll.c", line: 29, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "poll"}
      - {function: "eio_handle_mainloop", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so"}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so", build_id: "891f43212cc8c783a78ff043d19fcdfc11e886b4", offset: 400784, internal: true}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "srun"
    pids: [288]
    suspect: false
    idle: true
    frames:
      - {function: "do_sys_poll", kind: "kernel", internal: true}
      - {function: "__x64_sys_poll", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "poll", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/poll.c", line: 29, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "poll"}
      - {function: "eio_handle_mainloop", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so"}
      - {function: "??", kind: "native", module: "/usr/lib/x86_64-linux-gnu/slurm-wlm/libslurmfull.so", build_id: "891f43212cc8c783a78ff043d19fcdfc11e886b4", offset: 396746, internal: true}
      - {function: "start_thread", kind: "native", file: "./nptl/pthread_create.c", line: 442, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "clone3", kind: "native", file: "./misc/../sysdeps/unix/sysv/linux/x86_64/clone3.S", line: 81, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
  - threads: 1
    ranks: ""
    process: "srun"
    pids: [302]
    suspect: false
    idle: true
    frames:
      - {function: "anon_pipe_read", kind: "kernel", internal: true}
      - {function: "vfs_read", kind: "kernel", internal: true}
      - {function: "ksys_read", kind: "kernel", internal: true}
      - {function: "do_syscall_64", kind: "kernel", internal: true}
      - {function: "entry_SYSCALL_64_after_hwframe", kind: "kernel", internal: true}
      - {function: "read", kind: "native", file: "./io/../sysdeps/unix/sysv/linux/read.c", line: 26, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", call: "read"}
      - {function: "create_srun_job", kind: "native", module: "/usr/bin/srun"}
      - {function: "srun", kind: "native", module: "/usr/bin/srun"}
      - {function: "__libc_start_call_main", kind: "native", file: "./csu/../sysdeps/nptl/libc_start_call_main.h", line: 58, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "__libc_start_main", kind: "native", file: "./csu/../csu/libc-start.c", line: 360, module: "/usr/lib/x86_64-linux-gnu/libc.so.6", internal: true}
      - {function: "_start", kind: "native", module: "/usr/bin/srun", internal: true}
nodes:
  - name: "node1"
    ranks: "0-1"
    peak_bytes: 24645632
    limit_bytes: 1073741824
  - name: "node2"
    ranks: "2-3"
    peak_bytes: 17920000
    limit_bytes: 1073741824
missing_nodes: []
gaps: []
output_tail: []
