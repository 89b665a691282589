# make OUT=/some/dir /some/dir/jobs        The scripts are copied too, since the jobs' user may not read the checkout.
ifndef OUT
$(error give the build directory: make OUT=/some/dir)
endif
OPT ?= -O2 -g -Wall -Wextra -pthread

$(OUT)/jobs: jobs.sh $(addprefix $(OUT)/,waits ranks waits.py outside.py Waits.class)
	install -m 755 $< $@
$(OUT)/waits: waits.c ../common.h | $(OUT)
	$(CC) $(OPT) -o $@ $<
$(OUT)/ranks: ranks.c ../common.h | $(OUT)
	mpicc $(OPT) -o $@ $<
$(OUT)/Waits.class: Waits.java | $(OUT)
	javac -d $(OUT) $<
$(OUT)/%.py: %.py | $(OUT)
	install -m 644 $< $@
$(OUT):
	mkdir -p $@
