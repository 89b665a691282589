# The C and C++ runtimes, allocators, crash handlers and everyday programs. docs/rules.md explains the roles.
- library: the C library
  native:
    lock:
      - lll_lock_wait* lll_robust_lock_wait lll_timedlock_wait lll_clocklock* lll_lock_elision lll_mutex_lock* L_lock_* L_robust_lock_*
      - pthread_mutex_{lock,lock_full,timedlock,clocklock,clocklock_common} pthread_rwlock_{rd,wr,timedrd,timedwr}lock*
      - pthread_spin_lock pthread_once pthread_once_slow futex_lock_pi* mtx_lock IO_list_lock flockfile
    condition:
      - pthread_cond_{wait,timedwait,clockwait}* pthread_barrier_wait futex_wait* futex_abstimed_wait* futex_reltimed_wait*
      - do_futex_wait sem_{wait,timedwait,clockwait} new_sem_wait* semop semtimedop msgrcv mq_receive mq_timedreceive cnd_wait
      - sigwait do_sigwait sigwaitinfo sigtimedwait io_getevents aio_suspend
    join: [pthread_join, pthread_clockjoin_*, pthread_timedjoin_*, thrd_join]
    child: [wait, wait3, wait4, waitpid, waitid, system, do_system, pclose, IO_new_proc_close, IO_proc_close]
    sleep: [sleep, usleep, nanosleep, nanosleep_nocancel, clock_nanosleep*, thrd_sleep]
    pause: [pause, sigsuspend]
    poll:
      - poll poll_nocancel ppoll select select_nocancel pselect epoll_wait epoll_wait_nocancel epoll_pwait epoll_pwait2
    yield: [sched_yield, pthread_yield]
    read: [read, read_nocancel, readv]
    write: [write, write_nocancel, writev]
    socket:
      - recv recvfrom recvmsg send sendto sendmsg connect connect_nocancel getaddrinfo gethostbyname* res_context_send send_dg
    accept: [accept, accept4, accept_nocancel]
    # A buffered read of a file does not block, so one that does is of standard input, unless the kernel says otherwise.
    stdin:
      - getchar gets scanf isoc99_scanf isoc23_scanf getpass readline rl_getc rl_read_key fgets IO_fgets getc IO_getc fgetc getline
      - IO_{,new_}file_underflow gnu_cxx::stdio_sync_filebuf::{underflow,uflow} std::{getline,istream::operator>>}
    file-lock: [flock, lockf, lockf64, fcntl, fcntl64, fcntl_nocancel, do_fcntl]
    allocator:
      - malloc calloc realloc free cfree memalign posix_memalign aligned_alloc valloc int_{malloc,free,realloc,memalign}*
      - mid_memalign malloc_consolidate malloc_trim malloc_atfork free_atfork arena_get* reused_arena tcache_init
      - malloc_fork_lock_parent ptmalloc_lock_all sysmalloc
    crash: [abort, assert_fail, assert_fail_base, malloc_printerr, libc_message, message, fortify_fail, stack_chk_fail]
    transfer:
      - mem{cpy,move,set,pcpy}* intel_*mem{cpy,set}* process_vm_{read,write}v pread pread64 pwrite pwrite64 pwritev
      - fsync
    runtime:
      - start start_main* start_call_main start_thread clone clone3 thread_start sccp syscall_cp* syscall syscall_cancel* internal_syscall_cancel
      - IO_* new_do_write underflow uflow overflow fflush fwrite fputs puts printf* fprintf* vfprintf* buffered_vfprintf fgets fread
      - getline getdelim vfscanf* clock_gettime gettimeofday vdso_* kernel_vsyscall kernel_clock_gettime time ioctl raise
      - pthread_kill* exit run_exit_handlers dl_* dlopen* fork run_prefork_handlers open open64 close restore_rt
  modules:
    # String and memory functions are what runs in the C library without a name.
    transfer: [libc.so*, libc-2.*]
    runtime:
      - libc.so* libc-2.* libpthread* ld-linux* ld-2.* ld-musl* libdl* librt.so* libgcc_s* [vdso] linux-vdso* libevent*
    library: [/usr/lib/*.so*, /usr/lib64/*.so*, /lib/*.so*, /lib64/*.so*, "*/site-packages/*", "*/dist-packages/*"]
  programs:
    helper: [tail, top, htop, watch, vmstat, iostat, mpstat, sar, dstat, pidstat, ssh-agent, dbus-daemon, Xvfb]
    runtime: [sh, bash, dash, zsh, csh, tcsh, ksh, time, timeout, xargs, su, runuser, apptainer, singularity, starter*]
  calls:
    pthread_join: [pthread_clockjoin_*, pthread_timedjoin_*]
    sem_wait: [new_sem_wait*]
    raise: [pthread_kill_implementation]

- library: the C++ runtime
  native:
    lock:
      - std::{,__1::}{mutex,recursive_mutex,timed_mutex,shared_mutex}::lock* gthread_mutex_lock gthread_recursive_mutex_lock
      - cxa_guard_acquire absl::*Mutex::{Lock,LockSlow,LockSlowLoop} absl::*SpinLock::SlowLock boost::mutex::lock
      - QMutex::lock QBasicMutex::lockInternal g_mutex_lock* nsync::nsync_mu_lock*
    condition:
      - std::{,__1::,_V2::}condition_variable*::wait* std::__atomic_futex_unsigned_base::* std::{future,__basic_future}::{get,wait}*
      - absl::*CondVar::Wait* absl::*Mutex::Await* boost::condition_variable*::*wait* nsync::nsync_cv_wait* g_cond_wait*
    join: ["std::{,__1::}thread::join boost::thread::join*"]
    sleep: ["std::{,__1::}this_thread::sleep_*"]
    file-lock: ["boost::interprocess::file_lock::lock*"]
    allocator: [operator*new*, operator*delete*]
    crash: ["std::terminate", "cxxabiv1::__terminate", "gnu_cxx::__verbose_terminate_handler"]
    runtime:
      - std::* gnu_cxx::* gthread_* execute_native_thread_routine* absl::* nsync::* boost::* thread_proxy
      - event_base_loop event_base_dispatch epoll_dispatch poll_dispatch uv_run uv__io_poll
  modules:
    runtime: [libstdc++*, libc++*]

- library: the Rust runtime
  native:
    lock:
      - std::sys::*::{Mutex::lock_contended,RwLock::read_contended,RwLock::write_contended}
      - parking_lot::raw_*::lock_*slow
    sleep: ["std::thread::sleep"]
    idle: ["rayon_core::sleep::Sleep::*", "tokio::runtime::*park*", "tokio::runtime::blocking::pool::Inner::run"]
    runtime: ["core::*", "alloc::*", "parking_lot_core::*"]

- library: the Fortran runtime
  native:
    sleep: [gfortran_sleep*, for_sleep*]
    lock: [gfortrani_get_unit, get_gfc_unit, for__acquire_lun]
    stdin: [gfortran_st_read, gfortrani_list_formatted_read, for_read_seq*]
    crash: [gfortrani_backtrace_handler, gfortrani_show_backtrace, for__signal_handler, for__issue_diagnostic]
    runtime: [gfortran_*, gfortrani_*, for_write_*, for_read_*, for__*]
  modules:
    runtime: [libgfortran*, libifcore*]

- library: jemalloc
  native:
    lock: ["{,je_}malloc_mutex_lock*"]
    allocator:
      - je_* rjem_* {,je_}malloc_mutex_lock* arena_{malloc,dalloc,tcache,bin,decay}* tcache_bin_flush* mallocx sdallocx
    helper: [background_thread_entry]
  modules:
    allocator: [libjemalloc*]

- library: tcmalloc
  native:
    lock: ["{,base::}SpinLock::{SlowLock,Lock} base::internal::SpinLockDelay"]
    allocator: ["tcmalloc::* tc_{malloc,free,calloc,realloc,new,newarray,delete,deletearray,memalign}* do_malloc* do_free*"]
  modules:
    allocator: [libtcmalloc*]

- library: another allocator
  native:
    allocator:
      - mi_{malloc,free,heap}* rml::internal::* scalable_{malloc,free} Hoard::* sanitizer::*Allocator* dlmalloc dlfree

- library: a crash reporter
  native:
    crash:
      - google::*Failure{SignalHandler,Function}* absl::*AbslFailureSignalHandler google_breakpad::ExceptionHandler::*Signal*
      - backward::SignalHandling::* llvm::sys::{RunSignalHandlers,PrintStackTrace} folly::symbolizer::*ignalHandler
      - TUnixSystem::{StackTrace,DispatchSignals} Petsc{SignalHandlerDefault,AttachDebugger,StopForDebugger}
      - amrex::BLBackTrace::handler sanitizer::Die asan::AsanOnDeadlySignal c10::FatalSignalHandler::*
      - "*{segv,SEGV,Segv,segfault,Segfault}*andler* *{crash_h,CrashH,crashH,fatal_signal_h}andler*"

- library: a network client
  native:
    socket:
      - SSL_{read,write,connect,do_handshake} Curl_{poll,socket_check,wait_ms} curl_easy_perform curl_multi_{wait,poll}
      - pqSocket{Check,Poll} PQgetResult vio_{read,io_wait} zmq_{recv,msg_recv,poll} XrdCl::*WaitForResponse
    helper:
      - zmq::epoll_t::loop zmq::worker_poller_base_t::worker_routine grpc_core::Executor::ThreadMain timer_thread
    runtime: [BIO_*, bread_conv, sock_read, ssl3_*, "zmq::*"]
  threads:
    helper: [ZMQbg/*, grpc_global_tim, grpcpp_sync_ser, event_engine, jemalloc_bg_thd]

- library: HDF5
  native:
    file-lock: [H5FD_lock, H5FD*sec2_lock]

- library: SQLite
  native:
    file-lock: [sqliteDefaultBusyCallback, sqlite3InvokeBusyHandler, btreeInvokeBusyHandler]
