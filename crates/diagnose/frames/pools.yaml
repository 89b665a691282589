# Thread pools: a caller that waits for its workers is in `pool`, and a worker with nothing to do is `idle`.
- library: OpenMP
  native:
    lock:
      - gomp_mutex_lock* GOMP_{critical_start,critical_name_start,atomic_start} {,g}omp_set_{,nest_}lock* kmpc_critical*
      - kmp_acquire_*lock* kmp_lock_suspend_mx
    pool:
      - gomp_{team_,simple_,}barrier_wait* gomp_team_{start,end} gomp_sem_wait* gomp_ptrlock_get* do_wait do_spin cpu_relax
      - GOMP_{parallel,barrier,loop_end,sections_end,single_copy_start,taskwait,taskgroup_end,ordered_start}*
      - kmp_{wait,suspend,yield,barrier,join,fork,hyper_barrier,linear_barrier,tree_barrier,hierarchical_barrier,dist_barrier}*
      - kmp_{flag,internal_join,internal_end,reap,execute_tasks,x86_pause,task_team_wait}* kmpc_{barrier,fork_call,omp_taskwait}
    idle: [gomp_thread_start, kmp_launch_thread, kmp_launch_worker, kmp_fork_barrier]
    helper: [kmp_launch_monitor]
    library: [gomp_*, GOMP_*, kmp_*, kmpc_*]
  modules:
    pool: [libgomp*, libomp.*, libomp-*, libiomp5*, libnvomp*]

- library: OpenBLAS
  native:
    lock: [blas_lock]
    pool: [exec_blas, exec_blas_async, exec_blas_async_wait, blas_thread_shutdown*, blas_thread_init, inner_advanced_thread]
    idle: [blas_thread_server]
    library: ["inner_thread gemm_driver {s,d,c,z}{gemm,gemv,syrk,getrf}_{thread,parallel}* cblas_*"]
  modules:
    library: [libopenblas*, libscipy_openblas*, libblas*, liblapack*, libflexiblas*, libmkl_*]

- library: BLIS
  native:
    pool: [bli_thrcomm_barrier*, bli_thread_barrier]

- library: TBB
  native:
    lock: ["tbb::*{spin_mutex,spin_rw_mutex,queuing_mutex}*::*{lock,acquire}*"]
    pool:
      - tbb::*{local_wait_for_all,wait_for_all,receive_or_steal_task,execute_and_wait,task_group_base::wait}*
      - tbb::*{arena::process,market::process,backoff,_waiter::,concurrent_monitor,semaphore::,thread_monitor::,futex_wait}*
      - tbb::*{prolonged_pause,machine_pause,::yield,sleep_node}*
    idle: ["tbb::*private_worker::{run,thread_routine}"]
    library: ["tbb::*"]
  modules:
    pool: [libtbb.so*]

- library: a thread pool
  native:
    pool:
      - Eigen::Barrier::Wait tensorflow::BlockingCounter::Wait tsl::BlockingCounter::Wait pthreadpool_parallelize* wait_worker_threads
      - c10::ThreadPool::waitWorkComplete caffe2::{BlockingCounter::Wait,WaitForVariableChange} ggml_barrier ggml_graph_compute_thread
      - cv::ThreadPool::run Kokkos::Impl::*{spinwait,HostBarrier::wait}* onnxruntime::concurrency::*EndParallelSection*
      - fftw{,f}_spawn_loop rayon_core::latch::LockLatch::wait*
    idle:
      - Eigen::{EventCount::*,*ThreadPoolTempl::WaitForWork,*ThreadPoolTempl::WorkerLoop} c10::ThreadPool::main_loop
      - torch::autograd::ReadyQueue::pop cv::WorkerThread::thread_body onnxruntime::concurrency::*::WorkerLoop
      - arrow::internal::WorkerLoop dmlc::ConcurrentBlockingQueue::Pop wait_for_new_command
