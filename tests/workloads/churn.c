/* Healthy, and busy with all that a debugger can disturb. On SIGTERM it prints what it noticed. */
#include "common.h"
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>

static atomic_long sent, received, interrupted, bad_children;
static atomic_int ending;

static void count(int signal) { (void)signal, received++; }
static void *nothing(void *unused) { return unused; }

/* Real-time signals queue, so each one that is sent must arrive. */
FRAME static void *signals(void *unused) {
    while (!ending) sent += raise(SIGRTMIN + 1) == 0;
    return unused;
}

/* A stop makes this call fail, and the thread is running whenever it is about to make it. */
FRAME static void *polls(void *unused) {
    int set = epoll_create1(0);
    while (!ending) {
        for (volatile int spin = 0; spin < 300000; spin++) {}
        interrupted += epoll_wait(set, &(struct epoll_event){0}, 1, 1) < 0;
    }
    return unused;
}

FRAME static void *exec_from_thread(void *unused) {
    execl("/bin/sh", "sh", "-c", "exit 7", NULL);
    return unused;
}

FRAME static void *children(void *unused) {
    while (!ending) {
        int status = 0;
        pid_t child = fork();
        if (child == 0) {
            spawn(exec_from_thread, NULL);
            for (;;) {}
        }
        bad_children += waitpid(child, &status, WUNTRACED) != child || status != 7 << 8;
        pthread_join(spawn(nothing, NULL), NULL);
    }
    return unused;
}

int main(void) {
    sigset_t blocked;
    sigemptyset(&blocked), sigaddset(&blocked, SIGTERM), sigaddset(&blocked, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    sigdelset(&blocked, SIGCHLD);
    signal(SIGRTMIN + 1, count);
    pthread_t threads[] = {spawn(signals, NULL), spawn(polls, NULL), spawn(children, NULL)};
    say_ready();
    while (sigwaitinfo(&blocked, NULL) < 0) interrupted++;
    ending = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("%ld signals lost, %ld bad children, %ld calls interrupted\n", sent ? sent - received : -1, bad_children,
           interrupted);
}
