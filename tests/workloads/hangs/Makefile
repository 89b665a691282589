# make OUT=/some/dir /some/dir/PROGRAM        mpich_ranks is `ranks` built against the MPICH in $WHYHUNG_TEST_MPICH
ifndef OUT
$(error give the build directory: make OUT=/some/dir)
endif
OPT ?= -O2 -g -Wall -Wextra -pthread

$(OUT)/alone: alone.c ../common.h | $(OUT)
	$(CC) $(OPT) -fopenmp -o $@ $<
$(OUT)/ranks: ranks.c ../common.h | $(OUT)
	mpicc $(OPT) -o $@ $<
$(OUT)/mpich_ranks: ranks.c ../common.h | $(OUT)
	$(CC) $(OPT) -I$(WHYHUNG_TEST_MPICH)/include -o $@ $< -L$(WHYHUNG_TEST_MPICH)/lib -Wl,-rpath,$(WHYHUNG_TEST_MPICH)/lib -lmpi
$(OUT)/relax: relax.f90 | $(OUT)
	mpifort -O1 -g -fno-inline -J$(OUT) -o $@ $<
$(OUT):
	mkdir -p $@
