# Message passing. Every binding's name for a call is read as its C name: mpi_allreduce_f08_ is MPI_Allreduce.
- library: MPI
  native:
    startup:
      - MPI_Init MPI_Init_thread MPI_Session_init MPI_Comm_{spawn,spawn_multiple,accept,connect,join} MPI::Init*
      - shmem_init* start_pes gasnet*_init gasnetc_attach* upcxx::init
    finalize: [MPI_Finalize, MPI_Session_finalize, MPI_Comm_disconnect, MPI_Abort, "MPI::Finalize", shmem_finalize]
    collective:
      - MPI_{Barrier,Bcast,Reduce,Allreduce,Reduce_scatter,Reduce_scatter_block,Scan,Exscan}
      - MPI_{Gather,Scatter,Allgather,Alltoall}{,v} MPI_Alltoallw MPI_Neighbor_*
      - MPI_Comm_{dup,dup_with_info,create,create_group,split,split_type,free,shrink,agree} MPI_Intercomm_{create,merge}
      - MPI_{Cart_create,Cart_sub,Graph_create} MPI_Dist_graph_create* MPI_Win_{create,allocate}* MPI_Win_{fence,free}
      - MPI_File_{open,close,sync,set_view,set_size,preallocate} MPI_File_*_{all,all_begin,all_end,ordered} shmem_barrier*
    send: ["MPI_{Send,Ssend,Rsend,Bsend}"]
    receive: ["MPI_{Recv,Mrecv,Probe,Mprobe}"]
    request:
      - MPI_{Wait,Test}{,all,any,some} MPI_Sendrecv{,_replace} MPI_{Iprobe,Improbe,Isend,Issend,Irecv,Start,Startall}
      - MPI_Win_{lock,unlock,flush}* MPI_Win_{start,complete,wait,test} MPI_{Put,Get,Accumulate,Get_accumulate,Fetch_and_op}
      - MPI_Compare_and_swap MPI_Buffer_detach MPI_File_*_shared shmem_{quiet,*wait_until}
    polling: ["MPI_Test{,all,any,some} MPI_{Iprobe,Improbe,Win_test}"]
    library: ["MPI::*", "boost::mpi::*", pyx_*mpi4py*]
  programs:
    launcher:
      - srun salloc mpirun* mpiexec* orterun orted prterun prted prte hydra_* pmi_proxy mpispawn aprun palsd jsrun ibrun charmrun

- library: Open MPI
  native:
    startup:
      - ompi_mpi_init ompi_mpi_instance_init* ompi_rte_init orte_init ompi_dpm_connect_accept mca_pml_base_select
    finalize:
      - ompi_mpi_finalize ompi_mpi_instance_finalize* ompi_rte_finalize orte_finalize ompi_mpi_abort
      - mca_pml_base_finalize
    collective: ["ompi_coll_tuned_*_intra_dec_{fixed,dynamic}"]
    polling: [opal_progress*, "*_component_progress", opal_condition_wait, ompi_sync_wait_mt, ompi_request_wait_completion]
    transfer:
      - ompi_op_* opal_convertor_{pack,unpack} opal_{pack,unpack}_* opal_generic_simple_*
      - non_overlap_copy_content_same_ddt
    allocator: [opal_memory_ptmalloc2_*, opal_memory_linux_*_hook]
    crash: [show_stackframe, opal_backtrace_print, opal_delay_abort]
    helper: [progress_engine, btl_openib_async_thread, service_thread_start, listen_thread]
    communication: [ompi_*, opal_*, orte_*, mca_*, NBC_*, hcoll_*, hmca_*, OPAL_*, ADIO_*, ADIOI_*]
    file-lock: [ADIOI_Set_lock*, ADIOI_GEN_SetLock*]
  modules:
    transfer: [mca_op_*]
    communication: [libopen-pal*, libopen-rte*, libmca_common*, mca_*, libhcoll*]
  calls:
    MPI_Init: [ompi_mpi_init]
    MPI_Finalize: [ompi_mpi_finalize]

- library: MPICH
  native:
    startup:
      - MPIR_Init_{thread,impl,thread_impl} MPII_Init_thread MPID_{Init,InitCompleted} MPIDI_CH3_Init MPIR_pmi_init
      - MPIDU_Init_shm_* MPIDI_*_mpi_init_hook
    finalize:
      - MPII_Finalize MPIR_Finalize_impl MPID_{Finalize,Abort} MPIDI_CH3_Finalize MPIDI_*_mpi_finalize_hook
      - MPIDI_CH3U_VC_WaitForClose
    collective:
      - MPIR_{Barrier,Bcast,Reduce,Allreduce,Gather,Gatherv,Scatter,Scatterv,Allgather,Allgatherv,Alltoall,Alltoallv}_impl
    polling: ["MPID*_{P,p}rogress* MPID_nem_mpich_blocking_recv MPIR_Wait_state"]
    transfer: ["MPIR_{SUM,PROD,MAXF,MINF,Localcopy,Reduce_local} MPIR_Typerep_* yaksa_* yaksuri_*"]
    allocator: [mvapich2_malloc, mvapich2_free]
    crash: [error_sighandler]
    helper: [async_thread, cm_completion_handler, cm_timeout_handler, progress_fn]
    communication:
      - MPID* MPIR_* MPIC_* MPII_* MPIU_* MPIOI_* MPL_* MV2_* mv2_* MRAILI_* I_MPI_* _cray_* PAMI_* PAMI::*

- library: the MPI library
  modules:
    communication: [libmpi.so*, libmpi_*, libmpich*, libmpifort*, libmpicxx*, MPI.cpython-*]

- library: PMI
  native:
    startup:
      - PMIx_Init PMI_Init PMI2_Init *PMIx_Fence PMI_Barrier PMI2_KVS_Fence pmix*_fence
    finalize: [PMIx_Finalize, PMI_Finalize, PMI2_Finalize]
    communication: [PMI_*, PMI2_*, PMIU_*, PMIx_*, pmix*]
    launcher: [HYD_*, HYDT_*, HYDU_*]
  modules:
    communication: [libpmi*]

- library: UCX
  native:
    crash:
      - ucs_debug_freeze ucs_error_freeze ucs_handle_error ucs_error_signal_handler ucs_debug_handle_error_signal
      - ucs_debugger_attach
    polling: [ucp_worker_progress, uct_worker_progress, ucs_callbackq_dispatch]
    helper: [ucs_async_thread_func]
    communication: [ucp_*, uct_*, ucs_*, ucc_*]
  modules:
    communication: [libucp.*, libuct*, libucs.*, libucc*]

- library: libfabric
  native:
    polling: [ofi_cq_progress, fi_cq_read]
    helper:
      - sock_pe_progress_thread sock_conn_listener_thread sock_ep_cm_thread ofi_uffd_handler rxm_cm_progress
      - psmx2_progress_func
    communication:
      - fi_{cq,cntr,eq,wait,tsend,trecv,tinject}* ofi_* rxm_* rxd_* tcpx_* xnet_* smr_* vrb_* fi_ibv_* efa_* rxr_* cxip_* gnix_*
      - psmx* sock_{pe,cq,ep,conn}_* mlx_*
  modules:
    communication: [libfabric*, lib*-fi.so]

- library: the interconnect's library
  native:
    idle: [ibv_get_async_event, ibv_get_async_event_1_1, rdma_get_cm_event]
    helper: [ips_ptl_pollintr, psm3_ips_ptl_pollintr]
    crash: [hfi_sighdlr, ipath_sighdlr, psmi_handle_error]
    communication:
      - ibv_* mlx4_* mlx5_* psm_* psm2_* psm3_* psmi_* ips_* amsh_* hfi_* ipath_* mxm_* dapl* Ptl* GNI_* GNII_* gasnet* armci_* comex_*
  modules:
    communication: [libibverbs*, libmlx*, libpsm*, librdmacm*]
