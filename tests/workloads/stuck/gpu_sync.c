/* Waits for good in a stand-in for CUDA's call, which is how a failed GPU looks from outside. */
#include "../common.h"

FRAME void cudaStreamSynchronize(void) {
    for (;;) pause();
}

int main(void) {
    say_ready();
    cudaStreamSynchronize();
    return 0;
}
