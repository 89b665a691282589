# GPU runtimes and drivers.
- library: CUDA
  native:
    gpu:
      - cuda{Device,Stream,Event,Thread}Synchronize* cuda{Stream,Event}{Query,Create,Destroy,Record,WaitEvent}*
      - cuda{Memcpy,Memset,Malloc,Free,HostAlloc,HostRegister,Launch,Graph,DeviceReset,SetDevice,GetDevice,MemGetInfo,Ipc}*
      - cu{Ctx,Stream,Event,Mem,Launch,Module,Library,Graph,Device}* cuInit cudart::* cudbg* cuEGL* cuVDPAU* nvmlInit* nvmlDevice*
      - c10::cuda::{device_synchronize,memcpy_and_sync,stream_synchronize} c10::cuda::CUDAStream::synchronize
      - at::native::_local_scalar_dense_cuda stream_executor::*{Synchronize,BlockHostUntilDone}*
  python:
    gpu:
      - torch/cuda/{__init__,streams}.py:synchronize torch/cuda/memory.py:empty_cache torch/cuda/__init__.py:_lazy_init
      - torch/accelerator/__init__.py:synchronize jax/_src/*.py:{,try_to_}block_until_ready
  modules:
    gpu: [libcuda.so*, libcudart*]
  threads:
    helper: [cuda-EvtHandlr, cuda0*]
  programs:
    helper: [nvidia-smi, nvidia-cuda-mps*, nv-hostengine, dcgmi, nvtop, nvitop]

- library: ROCm
  native:
    gpu:
      - hip{Device,Stream,Event}Synchronize hip{Memcpy,Memset,Malloc,Free,HostMalloc,Launch,ModuleLaunch}* ihip* hip::*
      - hsa_signal_wait* rocr::*Signal::Wait* rocr::HSA::hsa_signal_wait* hsaKmtWaitOn* amd::{Event::awaitCompletion,HostQueue::finish}
    helper: ["rocr::core::Runtime::AsyncEventsLoop", "core::Runtime::AsyncEventsLoop"]
  modules:
    gpu: [libamdhip64*, libhsa-runtime64*]
  programs:
    helper: [rocm-smi, amd-smi]

- library: OpenCL or Level Zero
  native:
    gpu:
      - clFinish clWaitForEvents clEnqueue{Read,Write,Map}Buffer ze*Synchronize NEO::*wait* vkWaitForFences
      - vk{Queue,Device}WaitIdle

- library: NCCL
  native:
    collective: ["{,p}nccl{AllReduce,AllGather,Broadcast,Bcast,Reduce,ReduceScatter,AllToAll}"]
    gpu-communication:
      - nccl* pnccl* rccl* bootstrap{Init,AllGather,Recv,Send,Barrier,NetRecv,IntraNodeBarrier} initTransportsRank groupLaunch
      - commDestroySync commReclaim c10d::ProcessGroupNCCL::* c10d::NCCLComm::* torch::cuda::nccl::* nvshmem* xla::gpu::Nccl*
    helper:
      - ncclProxy{Service,ServiceUDS,Progress} persistentThread persistentSocketThread ncclIbAsyncThreadMain bootstrapRoot rasThreadMain
      - c10d::ProcessGroupNCCL::{ncclCommWatchdog*,watchdogHandler,heartbeatMonitor,workCleanupLoop,runHookLoop}
      - c10d::ProcessGroupNCCL::{Watchdog,HeartbeatMonitor}::run*
  python:
    gpu-communication: ["pynccl*.py:*", "torch/cuda/nccl.py:*", "custom_all_reduce.py:*"]
  modules:
    gpu-communication: [libnccl*, librccl*]
  threads:
    helper: [pt_nccl_watchdg, pt_nccl_heartbt, NCCL*]

- library: the NVIDIA driver
  kernel:
    gpu-driver:
      - uvm_* nv0* nv_* nvidia_* nvkms_* nvUvm* nvGpuOps* nvswitch_* rm_{ioctl,init_adapter,shutdown_adapter,disable_adapter}
      - rm_{cleanup,gpu_ops,acquire,run,free_unused}* os_{acquire,delay,wait,get_current_tick,lock_user_pages}* rmapi*
      - rmGpuLock* kgsp* issueRpc* RmIoctl nouveau_* nvkm_*
  modules:
    gpu-driver: [nvidia, nvidia_uvm, nvidia_modeset, nvidia_peermem, nouveau]

- library: the AMD driver
  kernel:
    gpu: [kfd_wait_on_events]
    gpu-driver: [amdgpu_*, kfd_*, amdkfd_*, amdkcl_*, amdttm_*, svm_range_*, amd_sched_*, radeon_*]
  modules:
    gpu-driver: [amdgpu, amdkfd, amdttm, radeon]

- library: the graphics driver
  kernel:
    gpu-driver: ["i915_* xe_{vm,exec,guc,bo}_* drm_sched_* ttm_bo_* dma_fence_* dma_resv_wait*"]
  modules:
    gpu-driver: [i915, xe, gpu_sched]
