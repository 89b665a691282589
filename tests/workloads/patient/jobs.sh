#!/bin/bash
# usage: jobs NAME SECONDS    runs the job NAME, which takes about SECONDS
#        jobs list            prints every NAME
#
# Each function job_NAME is a job. What it prints does not depend on SECONDS. The start of NAME says what it needs:
#   two_nodes_, slurm_   Slurm. Every job gets two tasks.
#   terminal_            Slurm. The function prints what a person types into `srun --pty bash`.
#   hung_                Nothing, but the job never ends. All others are healthy.
# outside.py must be running on this host, and on the host $SERVER.
# shellcheck disable=SC2016,SC2317  # Other interpreters expand the quoted text, and the jobs are called by name.
set -euo pipefail
HERE=$(dirname "$(realpath "$0")")
export PATH=/usr/bin:/bin

# ask FAVOUR TARGET: returns once a process outside the job has begun to do it.
ask() { curl -sSf "http://localhost:7000/$1?seconds=$PATIENCE&target=$2"; }
in_c() { "$HERE/waits" "$1" "$PATIENCE" "${@:2}"; }
in_python() { python3 -u "$HERE/waits.py" "$1" "$PATIENCE"; }
in_java() { java -Xmx32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp "$HERE" Waits "$1" "$PATIENCE"; }
in_mpi() { launch "$HERE/ranks" "$1" "$PATIENCE"; }

# gently COMMAND...: runs what spins, at a low priority.
gently() {
	# Where the kernel shares the CPUs between sessions, `nice` counts only within one, and each step of Slurm's is a
	# session. A user may change one session's priority every 0.1 s.
	if [[ -n ${SLURM_JOB_ID-} && -w /proc/self/autogroup ]]; then
		for _ in $(seq 50); do
			if echo 15 2>/dev/null >/proc/self/autogroup; then break; fi
			sleep 0.1
		done
	fi
	exec nice -n 19 "$@"
}

launch() {
	export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_backing_directory=$PWD
	export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
	if ((${SLURM_JOB_NUM_NODES:-1} > 1)); then OMPI_MCA_btl=self,tcp; fi
	if [[ -n ${SLURM_JOB_ID-} ]]; then
		srun --mpi=pmix "$HERE/jobs" gently "$@"
	else
		mpirun --oversubscribe --mca oob_tcp_if_include lo -n 2 "$HERE/jobs" gently "$@"
	fi
}

# Shell scripts and common tools.

job_sleep() { sleep "$PATIENCE"; }

job_list_into_slow_loop() {
	seq 30000 | while read -r item; do
		if ((item <= STEPS)); then sleep "$STEP" && echo "$item" >>log; fi
	done
	cksum log
}

job_read_with_timeout() {
	mkfifo commands
	read -rt "$PATIENCE" _ <>commands || echo "no command came"
}

job_timeout_ends_a_reader() {
	mkfifo commands
	timeout "$PATIENCE" cat <>commands || echo "status $?"
}

job_xargs() { seq $((2 * STEPS)) | xargs -P 2 -I{} sh -c "sleep $STEP; echo {}" | sort -n | cksum; }

job_make() {
	printf 'all: a b c d\n\t@cat $^\na b c d:\n\t@sleep %s; echo $@ >$@\n' $((PATIENCE / 2)) >Makefile
	make -j 2
}

job_archive_into_slow_reader() {
	seq 700000 >data
	tar -c data | gzip -1 | { read_slowly && cat; } | tar -xzO | cksum
}

read_slowly() {
	for _ in $(seq "$STEPS"); do sleep "$STEP" && dd bs=512 count=1 status=none; done
}

job_full_pipe_with_late_reader() { seq 200000 | { sleep "$PATIENCE" && cksum; }; }

job_one_large_write() { python3 -uc 'print("ACGT" * (1 << 20))' | { read_slowly && cat; } | cksum; }

job_download_that_trickles() { curl -sSf -o data "http://$SERVER:7000/trickle?seconds=$PATIENCE" && cksum data; }

job_query_with_timeout() { curl -sSf --max-time 3600 "http://$SERVER:7000/answer?seconds=$PATIENCE"; }

job_flock_with_timeout() { ask hold_flock "$PWD/lock" && flock -w 3600 lock echo locked; }

job_flock_held_outside() { ask hold_flock "$PWD/lock" && flock lock echo locked; }

job_flock_held_by_sibling() {
	flock lock sh -c "touch held; sleep $PATIENCE" &
	until [[ -e held ]]; do sleep 0.1; done
	flock lock echo locked
}

job_sqlite_busy() {
	ask hold_database "$PWD/results.db"
	sqlite3 -cmd '.timeout 3600000' results.db 'select * from results'
}

job_fifo_written_outside() { mkfifo fifo && ask write_late "$PWD/fifo" && sort <fifo; }

job_fifo_opened_outside() { mkfifo fifo && ask open_late "$PWD/fifo" && sort <fifo; }

job_poll_for_file() {
	ask open_late "$PWD/result"
	until [[ -s result ]]; do sleep 2; done
	cat result
}

job_follow_a_log() {
	touch log && ask write_late "$PWD/log"
	grep -m 1 answer < <(tail -f log)
}

job_signal_from_outside() {
	mkfifo commands
	trap 'echo "told to go on"; exit' USR1
	ask signal_late $$
	read -r _ <>commands
}

job_paused_helper() {
	sleep 3600 &
	local helper=$!
	disown
	kill -STOP $helper
	for step in $(seq "$STEPS"); do sleep "$STEP" && echo "$step" >>log; done
	kill -KILL $helper
	cksum log
}

job_paused_until_sibling_resumes() {
	sh -c 'kill -STOP $$; echo resumed' &
	local worker=$!
	(
		sleep "$PATIENCE"
		until grep -q stopped /proc/$worker/status; do sleep 0.1; done
		kill -CONT $worker
	) &
	wait
}

job_same_line_repeated() {
	for _ in $(seq 8); do echo "Connection refused, retrying" && sleep $((PATIENCE / 8)); done
}

# Other runtimes.

job_perl_alarm() {
	perl -e 'pipe my $from, my $to; $SIG{ALRM} = sub { die "no reply\n" };
		eval { alarm shift; sysread $from, my $reply, 1 }; print $@' "$PATIENCE"
}

job_node_timer() { node -e 'setTimeout(() => console.log("fired"), 1000 * process.argv[1])' "$PATIENCE"; }

job_node_request() {
	node -e 'require("http").get(process.argv[1], reply => reply.pipe(process.stdout))' \
		"http://$SERVER:7000/answer?seconds=$PATIENCE"
}

job_java_future() { in_java future; }
job_java_monitor() { in_java monitor; }

job_python_asyncio_sleep() { in_python asyncio_sleep; }
job_python_asyncio_stream() { in_python asyncio_stream; }
job_python_event_timeout() { in_python event_timeout; }
job_python_lock_released_by_timer() { in_python lock_released_by_timer; }
job_python_crossed_locks_with_timeout() { in_python crossed_locks_with_timeout; }
job_python_slow_producer() { in_python slow_producer; }
job_python_process_pool() { in_python process_pool; }
job_python_thread_pool() { in_python thread_pool; }
job_python_child_with_timeout() { in_python child_with_timeout; }
job_python_select_timeout() { in_python select_timeout; }
job_python_query_with_timeout() { in_python query_with_timeout; }
job_python_task_worker() { in_python task_worker; }
job_python_receive_all() { in_python receive_all; }
job_python_slow_upload() { in_python slow_upload; }
job_python_late_client() { in_python late_client; }

job_c_crossed_timed_locks() { in_c crossed_timed_locks; }
job_c_lock_back_off() { in_c lock_back_off; }
job_c_owner_sleeps() { in_c owner_sleeps; }
job_c_timed_condition() { in_c timed_condition; }
job_c_timed_semaphore() { in_c timed_semaphore; }
job_c_named_semaphore() { ask post_late "/patient-$$" && in_c named_semaphore "/patient-$$"; }
job_c_receive_timeout() { in_c receive_timeout; }
job_c_timerfd() { in_c timer_descriptor; }
job_c_interval_timer() { in_c interval_timer; }
job_c_spin_on_flag() { (gently "$HERE/waits" spin_on_flag "$PATIENCE"); }

# MPI.

job_mpi_heap_loop() { in_mpi heap_loop; }
job_mpi_rank_sleeps() { in_mpi rank_sleeps; }
job_mpi_rank_asks_server() { in_mpi rank_asks_server; }
job_mpi_slow_reduction() { in_mpi slow_reduction; }
job_mpi_poll_with_deadline() { in_mpi poll_with_deadline; }
job_mpi_late_start() { in_mpi late_start; }
job_mpi_late_finalize() { in_mpi late_finalize; }

# What only Slurm has.

job_two_nodes_heap_loop() { in_mpi heap_loop; }
job_two_nodes_rank_sleeps() { in_mpi rank_sleeps; }

# The first node shows only a lock, and the holder is on the second.
job_two_nodes_flock() {
	srun bash -c 'if ((SLURM_PROCID)); then flock lock sh -c "touch held; sleep $PATIENCE"; exit; fi
		until [[ -e held ]]; do sleep 0.1; done; flock lock echo locked'
}

# All that may be looked at is a reader whose writer never seems to act.
job_slurm_unwatched_step() {
	mkfifo fifo
	srun -n 1 --whyhung=off sh -c "exec >fifo; sleep $PATIENCE; echo result" &
	sort <fifo
	wait
}

job_slurm_step_waits_its_turn() {
	srun sh -c "touch started; sleep $PATIENCE" &
	until [[ -e started ]]; do sleep 0.1; done
	srun --quiet echo "second step"
	wait
}

job_terminal_typing() {
	for step in $(seq "$STEPS"); do sleep "$STEP" && echo "echo command $step"; done
	echo exit
}

job_terminal_prompt_left_open() {
	echo "head -n 1"
	sleep "$PATIENCE"
	printf '%s\n' yes
	echo exit
}

# Real hangs, which show that the watch is on.

job_hung_deadlock() { "$HERE/../abba"; }
job_hung_mismatch() { launch "$HERE/../mpi_straggler"; }
job_two_nodes_hung_mismatch() { job_hung_mismatch; }

case $1 in
list) compgen -A function job_ | sed 's/^job_//' && exit ;;
gently) "$@" ;;
esac
export PATIENCE=$2 SERVER=${SERVER:-localhost}
# A job that creeps takes STEPS steps of STEP seconds.
STEPS=20 STEP=$((PATIENCE * 5))e-2
cd "$(mktemp -d "$PWD/work.XXXXXX")"
export TMPDIR=$PWD
"job_$1"
[[ $1 == terminal_* ]] || echo finished
