/* usage: start_cost COMMAND...   notes the time, and runs COMMAND, through $WRAPPER if that is set
          start_cost              prints the microseconds since then, and its parent's private and resident KiB */
#include "common.h"
#include <time.h>

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int argc, char **argv) {
    char text[200];
    if (argc > 1) {
        snprintf(text, sizeof text, "%ld", now_us());
        setenv("STARTED_US", text, 1);
        argv[0] = getenv("WRAPPER");
        argv += argv[0] == NULL;
        return execv(argv[0], argv);
    }
    long taken = now_us() - atol(getenv("STARTED_US")), private = 0, resident = 0;
    usleep(100000);
    snprintf(text, sizeof text, "/proc/%d/status", getppid());
    FILE *status = fopen(text, "r");
    while (status && fgets(text, sizeof text, status)) {
        sscanf(text, "RssAnon: %ld", &private);
        sscanf(text, "VmRSS: %ld", &resident);
    }
    printf("%ld %ld %ld\n", taken, private, resident);
    return 0;
}
