/* `overflow` has run out of stack and is parked in its handler. `deep` is 10,000 calls down. */
#include "common.h"

FRAME static void park(int signal) {
    for ((void)signal;;) pause();
}

FRAME static void recurse(int left, int bytes) {
    volatile char locals[bytes];
    locals[0] = 0;
    left ? recurse(left - 1, bytes) : park(locals[0]);
    NO_TAIL_CALL();
}

FRAME static void descend(int left) {
    left ? descend(left - 1) : park(0);
    NO_TAIL_CALL();
}

FRAME static void *overflow(void *unused) {
    pthread_setname_np(pthread_self(), "overflow");
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 17), .ss_size = 1 << 17}, NULL);
    recurse(-1, 1000);
    return unused;
}

FRAME static void *deep(void *unused) {
    pthread_setname_np(pthread_self(), "deep");
    descend(10000);
    return unused;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = park, .sa_flags = SA_ONSTACK}, NULL);
    spawn(overflow, NULL), spawn(deep, NULL);
    say_ready();
    park(0);
}
