/* usage: waits FUNCTION SECONDS [NAME]
   Each function waits for about SECONDS. It prints how its wait ended, so one that was disturbed shows. */
#include "../common.h"
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

static int seconds;
static const char *name;
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER, journal_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_started;
static atomic_int flag;

static struct timespec in_seconds(int count) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += count;
    return time;
}

static int error_of(long result) { return result < 0 ? errno : 0; }

FRAME static void *flush_journal(void *unused) {
    pthread_mutex_lock(&journal_lock);
    pthread_barrier_wait(&both_started);
    pthread_mutex_lock(&index_lock);
    return unused;
}

/* The owners form a cycle, until the timeout breaks it. */
FRAME static int crossed_timed_locks(void) {
    pthread_mutex_lock(&index_lock);
    pthread_t flusher = spawn(flush_journal, NULL);
    pthread_barrier_wait(&both_started);
    struct timespec deadline = in_seconds(seconds);
    int error = pthread_mutex_timedlock(&journal_lock, &deadline);
    pthread_mutex_unlock(&index_lock);
    pthread_join(flusher, NULL);
    return error;
}

/* The same cycle, with a short timeout that is tried many times before the thread backs off. */
FRAME static int lock_back_off(void) {
    int error = 0;
    pthread_mutex_lock(&index_lock);
    pthread_t flusher = spawn(flush_journal, NULL);
    pthread_barrier_wait(&both_started);
    for (int attempt = 0; attempt < seconds / 4; attempt++) {
        struct timespec deadline = in_seconds(4);
        error = pthread_mutex_timedlock(&journal_lock, &deadline);
    }
    pthread_mutex_unlock(&index_lock);
    pthread_join(flusher, NULL);
    return error;
}

FRAME static void *sleep_with_lock(void *unused) {
    pthread_mutex_lock(&index_lock);
    pthread_barrier_wait(&both_started);
    sleep(seconds);
    pthread_mutex_unlock(&index_lock);
    return unused;
}

FRAME static int owner_sleeps(void) {
    spawn(sleep_with_lock, NULL);
    pthread_barrier_wait(&both_started);
    return pthread_mutex_lock(&index_lock);
}

FRAME static int timed_condition(void) {
    pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    struct timespec deadline = in_seconds(seconds);
    pthread_mutex_lock(&index_lock);
    return pthread_cond_timedwait(&changed, &index_lock, &deadline);
}

FRAME static int timed_semaphore(void) {
    sem_t semaphore;
    struct timespec deadline = in_seconds(seconds);
    sem_init(&semaphore, 0, 0);
    return error_of(sem_timedwait(&semaphore, &deadline));
}

/* A process outside the job posts it. */
FRAME static int named_semaphore(void) {
    sem_t *semaphore = sem_open(name, 0);
    return semaphore == SEM_FAILED ? errno : error_of(sem_wait(semaphore));
}

/* The timeout belongs to the socket, so the call's arguments do not show it. */
FRAME static int receive_timeout(void) {
    int ends[2];
    char byte;
    struct timeval timeout = {.tv_sec = seconds};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    return error_of(recv(ends[0], &byte, 1, 0));
}

FRAME static int timer_descriptor(void) {
    uint64_t expirations;
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
    return error_of(read(timer, &expirations, sizeof expirations));
}

static void on_alarm(int number) { (void)number; }

FRAME static int interval_timer(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
    return error_of(pause());
}

FRAME static void *raise_flag_late(void *unused) {
    sleep(seconds);
    flag = 1;
    return unused;
}

FRAME static int spin_on_flag(void) {
    spawn(raise_flag_late, NULL);
    while (!flag) sched_yield();
    return 0;
}

int main(int argc, char **argv) {
#define WAIT(function) {#function, function}
    static const struct {
        const char *name;
        int (*run)(void);
    } waits[] = {WAIT(crossed_timed_locks), WAIT(lock_back_off),   WAIT(owner_sleeps),    WAIT(timed_condition),
                 WAIT(timed_semaphore),     WAIT(named_semaphore), WAIT(receive_timeout), WAIT(timer_descriptor),
                 WAIT(interval_timer),      WAIT(spin_on_flag)};
    if (argc < 3) return 2;
    seconds = atoi(argv[2]);
    name = argv[3];
    pthread_barrier_init(&both_started, NULL, 2);
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++) {
        if (strcmp(waits[i].name, argv[1]) != 0) continue;
        puts(strerror(waits[i].run()));
        return 0;
    }
    return 2;
}
