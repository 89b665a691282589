/* Four spinning threads that a stack alone cannot tell apart: each is in `exchange`. Only `stuck` never leaves it. */
#include "common.h"

FRAME void exchange(long spins) {
    for (volatile long spin = 0; spin != spins; spin++) {}
}

FRAME static void *stuck(void *unused) {
    pthread_setname_np(pthread_self(), "stuck");
    exchange(-1);
    return unused;
}

FRAME static void *in_register(void *unused) {
    pthread_setname_np(pthread_self(), "in_register");
    for (long step = 0; step < 1L << 60; step++) exchange(100000);
    return unused;
}

FRAME static void *on_stack(void *unused) {
    pthread_setname_np(pthread_self(), "on_stack");
    for (volatile long step = 0; step < 1L << 60; step++) exchange(100000);
    return unused;
}

FRAME static void *in_big_frame(void *unused) {
    volatile long array[40000];
    pthread_setname_np(pthread_self(), "in_big_frame");
    for (array[39999] = 0; array[39999] < 1L << 60; array[39999]++) exchange(100000);
    return unused;
}

int main(void) {
    spawn(stuck, NULL), spawn(in_register, NULL), spawn(on_stack, NULL), spawn(in_big_frame, NULL);
    usleep(200000);
    say_ready();
    for (;;) pause();
}
