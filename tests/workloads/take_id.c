// usage: take_id PID    once PID is free, leaves a sleeping process that has this id. It needs root.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: take_id PID");
    pid_t wanted = atoi(argv[1]);
    struct clone_args request = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
    long child;
    // The first pause puts the new process's start in a later clock tick than anything before this program.
    do usleep(20000);
    while ((child = syscall(SYS_clone3, &request, sizeof request)) < 0 && errno == EEXIST);
    if (child < 0) err(1, "clone3");
    if (child > 0) return 0;
    // Whoever waits for this program's output would otherwise wait for the child too.
    for (int fd = 0; fd < 3; fd++) close(fd);
    return sleep(600);
}
