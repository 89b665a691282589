/* usage: mpirun -n 2 ranks MODE SECONDS
   Healthy MPI programs in which a rank is inside MPI at every look, for about SECONDS. */
#include "../common.h"
#include <mpi.h>
#include <netdb.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

static int rank, seconds;

/* Open MPI unloads its plugins in MPI_Finalize, while a thread that is short of CPU may still be running in one. */
int dlclose(void *handle) {
    return handle == NULL;
}

struct simulation {
    long step;
    double start, time;
};

FRAME static void advance(struct simulation *simulation) {
    simulation->time = MPI_Wtime() - simulation->start;
    MPI_Allreduce(MPI_IN_PLACE, &simulation->time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    simulation->step++;
}

/* Neither the stack nor a global variable changes from one step to the next. */
FRAME static void heap_loop(void) {
    struct simulation *simulation = calloc(1, sizeof *simulation);
    simulation->start = MPI_Wtime();
    while (simulation->time < seconds) advance(simulation);
    free(simulation);
}

FRAME static void ask_server(void) {
    struct addrinfo *server, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    char reply[512];
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (getaddrinfo(getenv("SERVER"), "7000", &wanted, &server) != 0) exit(1);
    if (connect(connection, server->ai_addr, server->ai_addrlen) != 0) exit(1);
    dprintf(connection, "GET /answer?seconds=%d HTTP/1.0\r\n\r\n", seconds);
    if (recv(connection, reply, sizeof reply, MSG_WAITALL) <= 0) exit(1);
}

/* Stands for a costly merge. It stays on the CPU, inside MPI_Allreduce. */
FRAME static void slow_sum(void *from, void *into, int *count, MPI_Datatype *type) {
    (void)type;
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) sched_yield();
    for (int i = 0; i < *count; i++) ((int *)into)[i] += ((int *)from)[i];
}

/* It listens for a message that need not come, and then goes on without it. */
FRAME static void poll_with_deadline(void) {
    int arrived = 0;
    for (double end = MPI_Wtime() + seconds; !arrived && MPI_Wtime() < end;)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mode = argv[1];
    seconds = atoi(argv[2]);
    if (!strcmp(mode, "late_start") && atoi(getenv("PMIX_RANK")) == 1) sleep(seconds);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    MPI_Op sum = MPI_SUM;
    if (!strcmp(mode, "heap_loop")) heap_loop();
    if (!strcmp(mode, "slow_reduction")) MPI_Op_create(slow_sum, 1, &sum);
    if (rank == 1 && !strcmp(mode, "rank_sleeps")) sleep(seconds);
    if (rank == 1 && !strcmp(mode, "rank_asks_server")) ask_server();
    if (rank == 1 && !strcmp(mode, "poll_with_deadline")) poll_with_deadline();
    int total = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, sum, MPI_COMM_WORLD);

    if (rank == 0 && !strcmp(mode, "late_finalize")) sleep(seconds);
    if (rank == 0) printf("total %d\n", total);
    return MPI_Finalize();
}
