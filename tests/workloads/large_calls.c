/* Five processes make system calls that move many megabytes each. With no signal handler, such a call is never cut
   short unless a tool stops the thread. On SIGTERM it prints "NAME CALLS SHORT INTERRUPTED" for each. */
#include "common.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { MESSAGE = 8 << 20, BLOCK = 64 << 20 };
enum role { PIPE_WRITER, FILE_READER, SENDER, RECEIVER, PIPE_DRAIN, ROLES };
static const char *const names[ROLES] = {"pipe_writer", "file_reader", "sender", "receiver", "pipe_drain"};

struct tally {
    long calls, cut_short, interrupted;
};

static int pipe_ends[2], socket_ends[2], random_bytes;
static char buffer[BLOCK];

FRAME static ssize_t call(enum role role, ssize_t size) {
    switch (role) {
    case PIPE_WRITER: return write(pipe_ends[1], buffer, size);
    case FILE_READER: return read(random_bytes, buffer, size);
    case SENDER: return send(socket_ends[1], buffer, size, 0);
    case RECEIVER: return recv(socket_ends[0], buffer, size, MSG_WAITALL);
    default: return read(pipe_ends[0], buffer, size);
    }
}

FRAME static void repeat(enum role role, volatile struct tally *tally) {
    ssize_t size = role == FILE_READER ? BLOCK : MESSAGE;
    for (;;) {
        ssize_t moved = call(role, size);
        if (moved < 0 && errno != EINTR) exit(1);
        tally->calls++;
        tally->interrupted += moved < 0;
        /* A read from a pipe returns what is there. */
        tally->cut_short += moved >= 0 && moved < size && role != PIPE_DRAIN;
    }
}

int main(void) {
    volatile struct tally *tallies =
        mmap(NULL, ROLES * sizeof *tallies, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    random_bytes = open("/dev/urandom", O_RDONLY);
    if (tallies == MAP_FAILED || random_bytes < 0) return 1;
    if (pipe(pipe_ends) != 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends) != 0) return 1;
    for (enum role role = 0; role < ROLES; role++) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_NAME, names[role]);
        repeat(role, &tallies[role]);
    }

    sigset_t term;
    int received;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    for (enum role role = 0; role < ROLES; role++)
        while (tallies[role].calls == 0) usleep(1000);
    say_ready();
    sigwait(&term, &received);

    /* A call that the last look disturbed may not have been counted yet. */
    for (enum role role = 0; role < ROLES; role++)
        for (long calls = tallies[role].calls; tallies[role].calls < calls + 2;) usleep(1000);
    for (enum role role = 0; role < ROLES; role++)
        printf("%s %ld %ld %ld\n", names[role], tallies[role].calls, tallies[role].cut_short, tallies[role].interrupted);
    return 0;
}
