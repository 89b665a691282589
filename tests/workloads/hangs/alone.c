/* usage: alone MODE [FILE]
   One process, or a parent and its child, stuck in the way that MODE names. */
#include "../common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static char block[1 << 20];
static volatile int sink;

FRAME static void lock_table(void) {
    pthread_mutex_lock(&table_lock);
    NO_TAIL_CALL();
}

FRAME static void wait_for_event(void) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&own);
    for (;;) pthread_cond_wait(&never, &own);
}

FRAME static void *nap_with_lock(void *unused) {
    lock_table();
    sleep(1000);
    return unused;
}

FRAME static void sum_in_parallel(void) {
#pragma omp parallel num_threads(2)
    sink = 1;
    NO_TAIL_CALL();
}

FRAME static void report_crash(int signal) {
    for (;;) sleep(signal);
}

FRAME static void store_result(volatile int *where) {
    *where = 1;
}

FRAME static void write_log(int fd) {
    while (write(fd, block, sizeof block) > 0) {}
}

FRAME static void ask_user(void) {
    sink = getchar();
}

FRAME static void lock_cache(const char *path) {
    sink = flock(open(path, O_RDWR | O_CREAT, 0600), LOCK_EX);
}

/* The kernel completes the connection, and nobody ever accepts it. */
FRAME static void ask_licence_server(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (void *)&address, size) || listen(server, 1) || getsockname(server, (void *)&address, &size) ||
        connect(client, (void *)&address, size))
        exit(1);
    sink = recv(client, block, 1, 0);
}

static int in_child(void) {
    if (fork() == 0) return 1;
    wait(NULL);
    exit(0);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int ends[2];
    if (pipe(ends) != 0) return 1;
    say_ready();
    if (!strcmp(mode, "relock")) {
        lock_table();
        lock_table();
    } else if (!strcmp(mode, "sleeping-owner")) {
        spawn(nap_with_lock, NULL);
        while (pthread_mutex_trylock(&table_lock) == 0) pthread_mutex_unlock(&table_lock), usleep(1000);
        lock_table();
    } else if (!strcmp(mode, "lost-wakeup")) {
        wait_for_event();
    } else if (!strcmp(mode, "fork-after-openmp")) {
        sum_in_parallel();
        if (in_child()) sum_in_parallel();
    } else if (!strcmp(mode, "crash")) {
        signal(SIGSEGV, report_crash);
        store_result(NULL);
    } else if (!strcmp(mode, "stop")) {
        if (in_child()) raise(SIGSTOP);
    } else if (!strcmp(mode, "undrained")) {
        if (in_child()) write_log(ends[1]);
    } else if (!strcmp(mode, "prompt")) {
        dup2(ends[0], 0);
        if (in_child()) close(ends[1]), ask_user();
    } else if (!strcmp(mode, "flock") && argc > 2) {
        lock_cache(argv[2]);
        if (in_child()) lock_cache(argv[2]);
    } else if (!strcmp(mode, "socket")) {
        ask_licence_server();
    }
    return 2;
}
