# Interpreters and their standard libraries.
- library: Python
  native:
    gil:
      - take_gil PyEval_{AcquireThread,RestoreThread,AcquireLock} PyGILState_Ensure PyThreadState_Attach
      - pybind11::gil_scoped_{acquire::gil_scoped_acquire,release::~gil_scoped_release}
    lock:
      - PyThread_acquire_lock* lock_PyThread_acquire_lock acquire_timed rlock_acquire thread_{lock,RLock}_acquire* PyMutex_Lock*
      - PyImport_AcquireLock enter_buffered_busy semlock_acquire multiprocessing_SemLock_acquire*
    semaphore: [PyThread_acquire_lock*, lock_PyThread_acquire_lock, acquire_timed, thread_lock_acquire*, PyMutex_Lock*]
    condition: [queue_SimpleQueue_get*]
    join: [ThreadHandle_join, PyThreadHandleObject_join, PyThread_join_thread]
    sleep: [time_sleep, pysleep, floatsleep]
    poll: [select_poll_poll*, poll_poll, select_select*, select_epoll_poll*, pyepoll_poll]
    socket:
      - sock_{recv,recv_into,recv_guts,sendall,connect} internal_connect ssl__SSLSocket_{read,do_handshake}*
      - PySSL_SSLread
    accept: [sock_accept*]
    stdin: [builtin_input*, builtin_raw_input, PyOS_Readline, PyOS_StdioReadline]
    file-lock: [fcntl_flock*, fcntl_lockf*]
    output: [builtin_print*, flush_std_files]
    crash: [faulthandler_fatal_error, Py_FatalError*]
    helper: [faulthandler_thread]
    runtime:
      - Py* pymain_* pyrun_* run_mod run_eval_code_obj cfunction_* method_vectorcall* method_call call_function do_call_core
      - function_code_fastcall function_call fast_function slot_tp_* type_call builtin_* gen_send* gen_iternext vectorcall_*
      - t_bootstrap thread_run pythread_wrapper partial_{call,vectorcall} os_{read,write,waitpid}* posix_{read,write} io_{File,Text,Buffered}* bufferedwriter_* bufferedreader_* buffered_*
      - textiowrapper_* sock_call* sock_recv_impl sock_send_impl internal_select pybind11::* eval_frame_handle_pending
  python:
    lock:
      - logging/__init__.py:{acquire,_acquireLock} <frozen*importlib._bootstrap>:{acquire,_lock_unlock_module}
      - multiprocessing/synchronize.py:__enter__ threading.py:{__enter__,_acquire_restore} <built-in>:acquire
      - "{lock,locks,locking}.py:{acquire,__enter__}"
    condition:
      - threading.py:{wait,wait_for,acquire} queue.py:{get,put,join} multiprocessing/queues.py:{get,join}
      - multiprocessing/pool.py:{wait,get,next} multiprocessing/synchronize.py:{wait,wait_for}
      - concurrent/futures/_base.py:{result,wait,as_completed} concurrent/futures/thread.py:_worker
    join: ["threading.py:{join,_wait_for_tstate_lock,_shutdown} multiprocessing/queues.py:_finalize_join"]
    child:
      - <built-in>:{waitpid,wait,system} subprocess.py:{wait,_wait,_try_wait,communicate,_communicate} popen_fork.py:{poll,wait} multiprocessing/process.py:join
    poll: ["selectors.py:select multiprocessing/connection.py:{wait,_poll,poll}"]
    read: ["multiprocessing/connection.py:{_recv,_recv_bytes}"]
    write: ["multiprocessing/connection.py:_send", "<built-in>:write"]
    sleep: ["<built-in>:sleep"]
    output:
      - logging/__init__.py:{flush,emit} <built-in>:{flush,print} tqdm/utils.py:inner tqdm/std.py:fp_write
      - colorama/ansitowin32.py:write*
    socket:
      - socket.py:{readinto,create_connection,getaddrinfo,readline,read} ssl.py:{read,recv,recv_into,do_handshake,send,sendall}
      - http/client.py:{_read_status,_safe_read,connect,send} urllib3/util/connection.py:create_connection
      - redis/connection.py:_read_from_socket pymongo/network.py:_receive_data_on_socket paramiko/packet.py:read_all
      - <built-in>:{recv,recv_into,connect} zmq/sugar/poll.py:poll zmq/sugar/socket.py:{recv_pyobj,recv_multipart,recv_json} grpc/_channel.py:{_blocking,_next}
    accept: ["<built-in>:_accept", "socket.py:accept", "socketserver.py:serve_forever"]
    stdin:
      - <built-in>:input pdb.py:{_cmdloop,interaction} cmd.py:cmdloop getpass.py:* code.py:raw_input
      - click/termui.py:{prompt,confirm}
    file-lock:
      - filelock/{_api,_unix}.py:{acquire,_acquire} filelock.py:{acquire,_acquire} lockfile/*lockfile.py:acquire
      - huggingface_hub/utils/_fixes.py:WeakFileLock llnl/util/lock.py:{_lock,_poll_lock} compilelock.py:{lock,get_lock}
      - portalocker/{portalocker,utils}.py:{lock,acquire} fasteners/process_lock.py:{acquire,_try_acquire} <built-in>:{flock,lockf}
    idle:
      - multiprocessing/pool.py:{worker,_handle_workers,_handle_tasks,_handle_results,_wait_for_updates} multiprocessing/queues.py:_feed
      - concurrent/futures/thread.py:_worker concurrent/futures/process.py:{_process_worker,wait_result_broken_or_wakeup}
      - multiprocessing/{resource_tracker,semaphore_tracker,forkserver}.py:main multiprocessing/resource_sharer.py:_serve
      - multiprocessing/managers.py:{serve_forever,accepter,serve_client} loky/process_executor.py:_process_worker
      - ray/_private/worker.py:main_loop
    helper: ["multiprocessing/pool.py:_handle_workers"]
    process-start: ["multiprocessing/process.py:_bootstrap"]
    runtime:
      - threading.py:* queue.py:* selectors.py:* socket.py:* ssl.py:* subprocess.py:* runpy.py:* contextlib.py:* <frozen*>:* <built-in>:*
      - multiprocessing/{connection,queues,synchronize,popen_fork,context,pool}.py:* logging/__init__.py:{handle,callHandlers,_log}
  modules:
    runtime: [python, python2*, python3*, libpython*, "*/lib-dynload/*"]
  calls:
    Lock.acquire: [PyThread_acquire_lock*, lock_PyThread_acquire_lock, acquire_timed, thread_lock_acquire*, rlock_acquire]
    time.sleep: [time_sleep, pysleep]
    input: [builtin_input*]

- library: the JVM
  native:
    lock: ["ObjectMonitor::{enter,EnterI,enter_internal}"]
    condition:
      - ObjectMonitor::wait JVM_MonitorWait Parker::park Unsafe_Park {,os::}PlatformEvent::park
      - "{,os::}PlatformMonitor::wait Monitor::{wait,IWait}*"
    join: [ContinueInNewThread*, CallJavaMainInNewThread, "Threads::destroy_vm"]
    sleep: [JVM_Sleep*, "JavaThread::sleep*", "os::sleep"]
    socket:
      - Java_java_net_SocketInputStream_socketRead0 Java_sun_nio_ch_{SocketDispatcher_read0,Net_poll,Net_connect0}
      - NET_{Read,Timeout}*
    file-lock: [Java_sun_nio_ch_*FileDispatcherImpl_lock0]
    crash: ["VMError::report_and_die os::{infinite_sleep,message_box,abort}"]
    helper:
      - VMThread::run WatcherThread::run ConcurrentGCThread::run GangWorker::loop WorkerThread::run GCTaskThread::run
      - CompileBroker::compiler_thread_loop ServiceThread::service_thread_entry signal_thread_entry
  modules:
    runtime: [libjvm.so, libjli.so, libjava.so, libnio.so]
  threads:
    helper:
      - VM*Thread VM*Periodic* GC*Thread* G1* C1*Compiler* C2*Compiler* Signal*Dispatch* Finalizer Reference*Handl* Service*Thread
      - Sweeper*thread Common-Cleaner Monitor*Deflati* Notification*Th*

- library: R
  native:
    sleep: [Rsleep, do_syssleep]
    stdin: [Rstd_ReadConsole]
    socket: [R_SockRead, R_SocketWait*]
    child: [R_system, mc_select_children, mc_read_child*]
    crash: [sigactionSegv]
    runtime: [Rf_*, R_*, bcEval*]
  modules:
    runtime: [libR.so]

- library: Julia
  native:
    lock: ["{,i}jl_mutex_{wait,lock}*"]
    condition: ["{,i}jl_task_get_next uv_cond_wait"]
    pool: ["{,i}jl_gc_wait_for_the_world {,i}jl_safepoint_wait_gc"]
    crash: ["{,i}jl_critical_error sigdie_handler"]
    helper: ["signal_listener jl_{parallel,concurrent}_gc_threadfun"]
    runtime: [jl_*, ijl_*]

- library: Go
  native:
    condition: [runtime.futex, runtime.futexsleep, runtime.notesleep, runtime.notetsleep*]
    poll: [runtime.epollwait, runtime.netpoll]
    helper: [runtime.sysmon]
