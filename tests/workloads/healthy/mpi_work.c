/* usage: mpirun -n N mpi_work MODE
   Healthy MPI jobs, whose ranks are in different calls at any instant or in one call for long. None ever ends. */
#include "../common.h"
#include <fcntl.h>
#include <mpi.h>
#include <string.h>

enum { LARGE = 24 << 20 };
static volatile double sink;

FRAME static void compute(long steps) {
    for (long step = 0; step < steps; step++) sink = sink * 0.5 + step;
}

FRAME static void slow_sum(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)in, (void)out, (void)count, (void)type;
    compute(2000000000);
    NO_TAIL_CALL();
}

/* No register or local variable tells one round from the next. */
FRAME static void count_in_a_global(void) {
    static volatile long rounds;
    for (;; rounds++) MPI_Barrier(MPI_COMM_WORLD);
}

FRAME static void write_checkpoint(const double *data) {
    int file = open("checkpoint", O_WRONLY | O_CREAT, 0600);
    for (int part = 0; part < 2000 && pwrite(file, data, 1 << 20, 0) > 0; part++) fsync(file);
    close(file);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int rank, size;
    MPI_Op slow;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Op_create(slow_sum, 1, &slow);
    double *data = calloc(LARGE, sizeof *data), one = 1;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) say_ready();
    if (!strcmp(mode, "global")) count_in_a_global();
    for (int step = 0;; step++) {
        if (!strcmp(mode, "exchange")) {
            compute(20000 * (rank + 1));
            MPI_Sendrecv_replace(data, 1000, MPI_DOUBLE, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        } else if (!strcmp(mode, "chatter")) {
            if (rank == 0) MPI_Send(&step, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
            if (rank == 1) MPI_Recv(&step, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Bcast(&one, 1, MPI_DOUBLE, step % size, MPI_COMM_WORLD);
        } else if (!strcmp(mode, "large")) {
            MPI_Allreduce(MPI_IN_PLACE, data, LARGE, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        } else if (!strcmp(mode, "operator")) {
            MPI_Reduce(&one, data, 1, MPI_DOUBLE, slow, 0, MPI_COMM_WORLD);
        } else if (!strcmp(mode, "checkpoint") && rank == 0) {
            write_checkpoint(data);
        } else if (!strcmp(mode, "serial") && rank == 0) {
            compute(2000000000);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}
