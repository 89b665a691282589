/* usage: work MODE
   Healthy programs that spend much of their time in the calls that hung ones are found in. None ever ends. */
#include "../common.h"
#include <fcntl.h>
#include <omp.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>

static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static char block[1 << 16];
static volatile double sink;

FRAME static void compute(long steps) {
    for (long step = 0; step < steps; step++) sink = sink * 0.5 + step;
}

FRAME static void *contend(void *unused) {
    for (;;) {
        pthread_mutex_lock(&shared_lock);
        compute(200000000);
        pthread_mutex_unlock(&shared_lock);
    }
    return unused;
}

FRAME static void *churn(void *unused) {
    for (size_t round = 0;; round++) {
        char *volatile memory = malloc(1 + round * 7919 % 3000000);
        memory[0] = 1;
        free(memory);
    }
    return unused;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int ends[2];
    say_ready();
    if (!strcmp(mode, "compute")) {
        for (;;) compute(1000000);
    } else if (!strcmp(mode, "contend")) {
        spawn(contend, NULL);
        spawn(contend, NULL);
        contend(NULL);
    } else if (!strcmp(mode, "allocate")) {
        spawn(churn, NULL);
        churn(NULL);
    } else if (!strcmp(mode, "unbalanced")) {
        for (;;) {
#pragma omp parallel num_threads(3)
            compute(omp_get_thread_num() == 2 ? 1000000000 : 1);
        }
    } else if (!strcmp(mode, "sync")) {
        int file = open("data", O_WRONLY | O_CREAT, 0600);
        while (pwrite(file, block, sizeof block, 0) > 0) fsync(file);
    } else if (!strcmp(mode, "turns")) {
        if (fork() < 0) return 1;
        int file = open("lock", O_WRONLY | O_CREAT, 0600);
        while (flock(file, LOCK_EX) == 0) compute(300000000), flock(file, LOCK_UN);
    } else if (!strcmp(mode, "serve") && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0) {
        if (fork() == 0)
            while (send(ends[0], block, 1, 0) > 0) compute(500000000);
        while (recv(ends[1], block, 1, 0) > 0) {}
    }
    return 2;
}
