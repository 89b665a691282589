# Machine-learning frameworks.
- library: torch.distributed
  python:
    startup:
      - distributed_c10d.py:{init_process_group,_store_based_barrier,_new_process_group_helper}
      - torch/distributed/rendezvous.py:* dynamic_rendezvous.py:next_rendezvous static_tcp_rendezvous.py:next_rendezvous
      - jax/_src/distributed.py:initialize
    finalize: ["distributed_c10d.py:destroy_process_group"]
    collective:
      - distributed_c10d.py:{barrier,monitored_barrier,all_reduce*,all_gather*,_all_gather_base,all_to_all*,broadcast*}
      - distributed_c10d.py:{reduce,reduce_scatter*,_reduce_scatter_base,gather*,scatter*,new_group}
      - torch/distributed/utils.py:{_verify_param_shape_across_processes,_sync_params_and_buffers}
      - torch/nn/parallel/distributed.py:_distributed_broadcast_coalesced
    send: ["distributed_c10d.py:{send,send_object_list}"]
    receive: ["distributed_c10d.py:{recv,recv_object_list}"]
    request:
      - distributed_c10d.py:{isend,irecv,batch_isend_irecv,_coalescing_manager} _functional_collectives.py:wait_tensor
    launcher:
      - torch/distributed/launcher/api.py:launch_agent torch/distributed/elastic/agent/server/api.py:_invoke_run
    library: ["distributed_c10d.py:*", "c10d_logger.py:*"]
  native:
    startup: ["c10d::TCPStore::{TCPStore,waitForWorkers}"]
    collective: ["c10d::Reducer::finalize_backward", "c10d::verify_params_across_processes", "c10d::broadcast_coalesced"]
    request: ["c10d::Work::wait", "c10d::ProcessGroup::Work::wait"]
    communication: ["c10d::{TCP,File,Prefix}Store::* c10d::ProcessGroupMPI::*"]
    helper: ["c10d::*{TCPStoreMasterDaemon,TCPStoreWorkerDaemon,TCPStoreDaemon,LibUVStoreDaemon}::run"]
  programs:
    launcher: [torchrun, pt_elastic]

- library: gloo
  native:
    startup: ["gloo::rendezvous::Context::connectFullMesh c10d::ProcessGroupGloo::{ProcessGroupGloo,connectContexts}"]
    collective: ["gloo::{allreduce,allgather,allgatherv,alltoall,alltoallv,barrier,broadcast,gather,reduce,scatter}"]
    transfer: ["gloo::{sum,product,max,min} gloo::transport::tcp::Pair::{read,write}"]
    communication: ["gloo::* c10d::ProcessGroupGloo::{Send,Recv,Async}Work::*"]
    idle: ["c10d::ProcessGroupGloo::runLoop"]
    helper: ["gloo::transport::tcp::{Loop::run,Device::loop}"]
  threads:
    helper: [gloo_tcp_loop, pt_tcpstore*]

- library: Horovod
  native:
    startup: [horovod_init, "horovod::common::InitializeHorovodOnce"]
    finalize: [horovod_shutdown]
    request: ["horovod::torch::WaitAndClear"]
    helper: ["horovod::common::BackgroundThreadLoop"]
    library: ["horovod::*"]
  python:
    startup: ["horovod/common/basics.py:init"]
    finalize: ["horovod/common/basics.py:shutdown"]
    request: ["horovod/torch/mpi_ops.py:{synchronize,join,barrier}"]
  programs:
    launcher: [horovodrun, deepspeed]

- library: PyTorch
  python:
    loader-wait: ["dataloader.py:{_try_get_data,_get_data,_try_get_batch,_get_batch,_shutdown_workers}"]
    loader-worker: ["_utils/worker.py:_worker_loop"]
    idle:
      - _utils/worker.py:_worker_loop pin_memory.py:{_pin_memory_loop,do_one_step}
      - compile_worker/subproc_pool.py:{_recv_msg,_read_thread,main}
    file-lock: ["file_baton.py:wait"]
    condition: ["torch/autograd/graph.py:_engine_run_backward"]
    child: ["torch/multiprocessing/spawn.py:join"]
  native:
    # A worker's first act is to set its thread count, and native-only stacks show no other sign of it.
    loader-worker: [THPModule_setNumThreads]
    library: ["at::*", "c10::*", "c10d::*", "torch::*", THP*]
  programs:
    loader-worker: [pt_data_worker]
    helper: [torch_shm_manag*, wandb-core, wandb-service*, tensorboard, gpu_stats]

- library: a data loader
  python:
    loader-wait:
      - keras/utils/data_utils.py:get dataloader_iter.py:{_get_data,_thread_loop}
      - gen_dataset_ops.py:iterator_get_next*
  native:
    loader-wait: ["tensorflow::data::*::GetNextInternal dali::Pipeline::{Outputs,ShareOutputs}"]

- library: an experiment tracker
  python:
    helper:
      - tqdm/_monitor.py:run event_file_writer.py:{run,_run} wandb_run.py:{check_*,_loop_check_status} wandb/sdk/*.py:message_loop
      - sentry_sdk/worker.py:_target
