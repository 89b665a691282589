# make OUT=/some/dir /some/dir/PROGRAM
ifndef OUT
$(error give the build directory: make OUT=/some/dir)
endif
OPT ?= -O2 -g -Wall -Wextra -pthread

$(OUT)/work: work.c ../common.h | $(OUT)
	$(CC) $(OPT) -fopenmp -o $@ $<
$(OUT)/mpi_work: mpi_work.c ../common.h | $(OUT)
	mpicc $(OPT) -o $@ $<
$(OUT):
	mkdir -p $@
