/* usage: facts DIR
   One thread per kind of wait, named after it. A child holds the other ends. */
#include "common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

static int empty[2], full[2], pair[2], listener, client, terminal, fifo;
static pid_t child;
static char block[1 << 20];
static struct flock whole = {.l_type = F_WRLCK};
static pthread_mutex_t abandoned = PTHREAD_MUTEX_INITIALIZER, inherited;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

static int lock_file(const char *name) { return open(name, O_RDWR | O_CREAT, 0644); }
static void *lock_and_end(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }

static int epoll_on(int fd) {
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &event);
    return epoll_wait(set, &event, 1, -1);
}

static int select_on(int fd) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    return select(fd + 1, &set, NULL, NULL, NULL);
}

static int sleep_until(int seconds) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_sec += seconds;
    return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

#define WAITS(X) \
    X(pipe_read, read(empty[0], block, 1)) \
    X(pipe_write, write(full[1], block, sizeof block)) \
    X(fifo, read(fifo, block, 1)) \
    X(terminal, read(terminal, block, 1)) \
    X(unix, recv(pair[0], block, 1, 0)) \
    X(tcp, recv(client, block, 1, 0)) \
    X(accept, accept(listener, NULL, NULL)) \
    X(poll, poll(&(struct pollfd){.fd = empty[0], .events = POLLIN}, 1, 5000000)) \
    X(select, select_on(client)) \
    X(epoll, epoll_on(pair[0])) \
    X(flock, flock(lock_file("flock"), LOCK_EX)) \
    X(posix_lock, fcntl(lock_file("posix"), F_SETLKW, &whole)) \
    X(ofd_lock, fcntl(lock_file("ofd"), F_OFD_SETLKW, &whole)) \
    X(child, waitpid(child, NULL, 0)) \
    X(sleep, sleep(7200)) \
    X(sleep_until, sleep_until(3600)) \
    X(abandoned, pthread_mutex_lock(&abandoned)) \
    X(inherited, pthread_mutex_lock(&inherited)) \
    X(condition, pthread_mutex_lock(&guard) + pthread_cond_wait(&never, &guard))

#define THREAD(name, call) \
    FRAME static void *in_##name(void *unused) { \
        pthread_setname_np(pthread_self(), #name); \
        dprintf(1, "%s returned %ld\n", #name, (long)(call)); \
        return unused; \
    }
WAITS(THREAD)

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int master;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (argc != 2 || chdir(argv[1]) || pipe(empty) || pipe(full) || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) ||
        mkfifo("fifo", 0600) || bind(listener, (void *)&address, length) || listen(listener, 1) ||
        getsockname(listener, (void *)&address, &length))
        return 1;
    if ((child = fork()) == 0) {
        close(empty[0]), close(full[1]), close(pair[0]);
        flock(lock_file("flock"), LOCK_EX);
        fcntl(lock_file("posix"), F_SETLK, &whole);
        fcntl(lock_file("ofd"), F_OFD_SETLK, &whole);
        accept(listener, NULL, NULL);
        open("fifo", O_WRONLY);
        for (;;) pause();
    }
    close(empty[1]), close(full[0]), close(pair[1]);
    client = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(client, (void *)&address, length) || openpty(&master, &terminal, NULL, NULL, NULL)) return 1;
    fifo = open("fifo", O_RDONLY);

    pthread_mutexattr_t inherits;
    pthread_mutexattr_init(&inherits);
    pthread_mutexattr_setprotocol(&inherits, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inherited, &inherits);
    pthread_mutex_lock(&inherited);
    pthread_join(spawn(lock_and_end, &abandoned), NULL);
    pthread_t last;
#define START(name, call) last = spawn(in_##name, NULL);
    WAITS(START)
    say_ready();
    pthread_join(last, NULL);
}
