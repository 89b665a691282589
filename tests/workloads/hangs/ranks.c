/* usage: mpirun -n N ranks MODE
   An MPI job that is stuck in the way that MODE names. Rank 1 is the odd one. */
#include "../common.h"
#include <mpi.h>
#include <string.h>

static int value;

FRAME static void receive_from(int peer) {
    MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    NO_TAIL_CALL();
}

FRAME static void sum_all(void) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    NO_TAIL_CALL();
}

FRAME static void checkpoint(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    NO_TAIL_CALL();
}

FRAME static void wait_for_licence(void) {
    for (;;) pause();
}

FRAME static void read_settings(void) {
    int ends[2];
    if (pipe(ends) == 0 && dup2(ends[0], 0) == 0) value = getchar();
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    const char *given = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK") ?: "0";
    int rank = atoi(given), size;
    if (!strcmp(mode, "startup") && rank == 1) say_ready(), wait_for_licence();
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    checkpoint();
    if (rank == 1) say_ready();
    if (!strcmp(mode, "ring")) receive_from((rank + 1) % size);
    if (!strcmp(mode, "finalize") && rank == 1) wait_for_licence();
    if (!strcmp(mode, "finalize")) return MPI_Finalize();
    if (rank == 1) {
        if (!strcmp(mode, "barrier")) checkpoint();
        if (!strcmp(mode, "receive")) receive_from(0);
        if (!strcmp(mode, "prompt")) read_settings();
        if (!strcmp(mode, "sleep")) sleep(1000);
        if (!strcmp(mode, "stop")) raise(SIGSTOP);
    }
    sum_all();
    return MPI_Finalize();
}
