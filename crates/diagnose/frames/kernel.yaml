# The Linux kernel from 2.6 on, and filesystems. System calls match as sys_NAME, whatever their prefix.
- library: the kernel
  kernel:
    semaphore:
      - rwsem_* call_rwsem_* down_{read,write}* rt_mutex_slowlock* rwbase_* osq_lock
    address-space:
      - sys_{mmap,mmap2,mmap_pgoff,munmap,mprotect,mremap,brk,madvise,mlock,mlockall,munlock,mincore,msync,mbind,move_pages,shmat,shmdt}
      - vm_{mmap_pgoff,munmap,brk_flags} do_{mprotect_pkey,madvise,mlock,mbind,shmat} madvise_lock mm_populate
      - do_page_fault do_user_addr_fault exc_page_fault page_fault do_translation_fault do_exception
      - access_{process,remote}_vm proc_pid_{cmdline,cmdline_read,environ} get_mm_cmdline get_cmdline environ_read m_start
      - show_smaps_rollup pagemap_read proc_map_files_* proc_exe_link process_vm_rw* get_user_pages* pin_user_pages* gup_fast*
      - dup_mm dup_mmap copy_process exit_mm exit_mmap do_exit acct_collect {khugepaged,ksm}_exit khugepaged* collapse_huge_page
      - show_{map,smap,numa_map}* proc_maps_open proc_pid_auxv mem_rw mremap_to old_mmap sys32_mmap* sys_get_mempolicy kernel_get_mempolicy
      - task_numa_work ksm_scan_thread futex_wake get_futex_key ib_umem_{get,release}
    mmap-lock: ["mmap_{read,write}_lock* lock_mm_and_find_vma get_mmap_lock_carefully vma_start_write"]
    exit: [do_exit, exit_mm]
    core-dump:
      - zap_threads do_coredump vfs_coredump coredump_{wait,task_exit,write,sock_wait} elf_core_dump dump_{emit,user_range,write}* wait_for_dump_helpers
    reclaim:
      - mem_cgroup_{handle_over_high,oom_synchronize,out_of_memory,oom,reclaim,hierarchical_reclaim,handle_oom} reclaim_high
      - try_to_free_{pages,mem_cgroup_pages} do_try_to_free_pages shrink_{node,zone,lruvec,slab,inactive_list,active_list,page_list,folio_list}*
      - reclaim_throttle throttle_direct_reclaim too_many_isolated alloc_pages_{direct_reclaim,direct_compact,slowpath,may_oom}
      - perform_reclaim {node,zone}_reclaim try_to_compact_pages compact_zone* isolate_migratepages* try_charge try_charge_memcg
      - mem_cgroup_{do_charge,try_charge,charge_common} shrink_{mem_cgroup_zone,list,many,one} direct_reclaim* out_of_memory
      - do_swap_page swapin_readahead swap_{readpage,read_folio} evict_folios balance_pgdat
    oom: [oom_kill_process, dump_header]
    spin:
      - "{,native_,pv_}queued_spin_lock_slowpath queued_{read,write}_lock_slowpath raw_{spin,read,write}_lock* spin_lock* ticket_spin_lock"
      - smp_call_function* csd_lock_wait* on_each_cpu* multi_cpu_stop watchdog_timer_fn
      - memcg_{numa_stat_show,stat_show} memory_{numa_stat_show,stat_show} mem_cgroup_{node_nr_lru_pages,nr_lru_pages}
      - "{cgroup,css}_rstat_flush*"
    stopped: [do_signal_stop, finish_stop, do_jobctl_trap, ptrace_stop, refrigerator, do_freezer_trap]
    file-lock:
      - sys_flock fcntl_setlk* do_lock_file_wait locks_lock_{inode,file}_wait {flock,posix}_lock_{inode,file}_wait
      - nlmclnt_{block,wait,lock} fuse_{setlk,file_flock} ceph_lock_wait_for_completion nfs4_retry_setlk ldlm_flock_completion_ast
    write: ["{,anon_,fifo_}pipe_write pipe_wait_writable n_tty_write tty_write_lock"]
    read: ["{,anon_,fifo_}pipe_read fuse_dev_do_read fuse_dev_read"]
    fifo: [fifo_open, wait_for_partner]
    stdin: [n_tty_read]
    socket:
      - sk_wait_data sk_stream_wait_{memory,connect} tcp_{recvmsg,sendmsg}* inet_stream_connect inet_wait_for_connect
      - unix_stream_{read_generic,data_wait,recvmsg} unix_wait_for_peer skb_wait_for_more_packets
    accept: [inet_csk_accept]
    sleep: [hrtimer_nanosleep, do_nanosleep]
    pause: [sys_pause, sigsuspend]
    child: [do_wait]
    poll: [do_sys_poll, do_poll, do_select, ep_poll, poll_schedule_timeout]
    condition: [futex_wait_queue*, futex_do_wait, do_sigtimedwait]
    runtime:
      - schedule schedule_* switch_to* context_switch finish_task_switch* cond_resched* preempt_schedule* thread_return
      - dump_stack* show_stack sched_show_task {prepare_to,finish}_wait* {add,remove}_wait_queue {default,autoremove}_wake_function
      - entry_SYSCALL* do_syscall_* x64_sys_call system_call* tracesys sysenter_* ret_from_fork* el0_* el0t_* invoke_syscall do_el0_svc
  reads:
    memory.numa_stat: [memcg_numa_stat_show, memory_numa_stat_show]
    memory.stat: [memcg_stat_show, memory_stat_show]
    /proc/PID/cmdline: [proc_pid_cmdline, proc_pid_cmdline_read]
    /proc/PID/environ: [environ_read]
    /proc/PID/smaps: [show_smap, show_smaps_rollup]
    /proc/PID/numa_maps: [show_numa_map]
    /proc/slabinfo: [get_slabinfo]
    /proc/pagetypeinfo: [pagetypeinfo_show]

- library: NFS
  kernel:
    network-fs: [nfs_*, nfs3_*, nfs4_*, nfs41_*, nfs42_*, pnfs_*, rpc_*, xprt_*, nlmclnt_*]
    idle: [svc_recv, svc_get_next_xprt]
  modules:
    network-fs: [nfs, nfsv3, nfsv4]
  filesystems:
    network-fs: [nfs, nfs4]

- library: Lustre
  kernel:
    network-fs:
      - ptlrpc_* ldlm_* mdc_* osc_* lov_* lmv_* vvp_* obd_get_{mod_rpc,request}_slot cl_{sync_io,io,lock,page,glimpse,object}_*
      - ll_{file,lookup,intent,inode,getattr,setattr,xattr,dir,readpage,fault,atomic_open,revalidate,statfs,fsync,layout,close,md,write}*
      - ll_{create,mkdir,unlink,rename,rmdir,readdir,iterate,get,flush,glimpse,page,delete,clear,new,direct,do_,prep,open,read_,sa}*
      - ll_{d_,dentry,release,follow_link,readlink,symlink,link,mknod,listxattr,invalidate,put,umount,filemap}* lustre_* lnet_* mgc_*
  modules:
    network-fs: [lustre, ptlrpc, obdclass, osc, mdc, lov, lmv]
  filesystems:
    network-fs: [lustre]

- library: GPFS
  kernel:
    network-fs: ["cxi* gpfs* kx* ZN*{gpfsNode_t,ThCond,BaseMutexClass,KernelOperation,LkObj}*"]
  modules:
    network-fs: [mmfs26, mmfslinux]
  filesystems:
    network-fs: [gpfs]

- library: BeeGFS
  kernel:
    network-fs: [Fhgfs*, MessagingTk_*, NodeConnPool_*, IBVSocket_*, StandardSocket_*, commkit_*, beegfs_*]
  modules:
    network-fs: [beegfs]
  filesystems:
    network-fs: [beegfs, fhgfs]

- library: Ceph
  kernel:
    network-fs: [ceph_*, rbd_*]
  modules:
    network-fs: [ceph, libceph]
  filesystems:
    network-fs: [ceph]

- library: SMB
  kernel:
    network-fs: [cifs_*, smb2_*, SMB2_*, wait_for_response, compound_send_recv]
  modules:
    network-fs: [cifs]
  filesystems:
    network-fs: [cifs, smb3]

- library: a network filesystem
  kernel:
    network-fs:
      - afs_* rxrpc_* rxi_* p9_* v9fs_* pan_fs_* panfs_* wekafs_* orangefs_* pvfs2_* dvs_* gfs2_* ocfs2_*
      - autofs{,4}_*wait
  modules:
    network-fs: [openafs, libafs, panfs, wekafsio, wekafsgw, dvs, dvsipc]
  filesystems:
    network-fs: [afs, 9p, panfs, wekafs, pvfs2, dvs, gfs2, ocfs2, autofs]

- library: FUSE
  kernel:
    fuse: [fuse_*, request_wait_answer, wait_answer_interruptible]
  modules:
    fuse: [fuse, virtiofs]
  filesystems:
    fuse: [fuse, fuse.*, fuseblk, virtiofs]
