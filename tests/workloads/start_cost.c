/* usage: start_cost COMMAND...   notes the time, and runs COMMAND, through $WRAPPER if that is set
          start_cost              prints the microseconds from then until its start, and until it is in the job's
                                  cgroups if $POOL is root-run; its parent's private and resident KiB; and 1 if
                                  that parent is the wrapper */
#include "common.h"
#include <string.h>
#include <time.h>

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int is_confined(void) {
    char text[4096] = "";
    FILE *file = fopen("/proc/self/cgroup", "r");
    fread(text, 1, sizeof text - 1, file);
    fclose(file);
    return strstr(text, ":devices:/htcondor") || strstr(text, "0::/htcondor");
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
    long start = atol(getenv("STARTED_US")), started = now_us(), private = 0, resident = 0, wrapped = 0;
    while (!strcmp(getenv("POOL"), "root-run") && !is_confined() && now_us() - start < 1000000) usleep(100);
    long confined = now_us();
    usleep(100000);
    snprintf(text, sizeof text, "/proc/%d/status", getppid());
    FILE *status = fopen(text, "r");
    while (status && fgets(text, sizeof text, status)) {
        wrapped |= !strcmp(text, "Name:\tcondor-wrapper\n");
        sscanf(text, "RssAnon: %ld", &private);
        sscanf(text, "VmRSS: %ld", &resident);
    }
    printf("%ld %ld %ld %ld %ld\n", started - start, confined - start, private, resident, wrapped);
    return 0;
}
