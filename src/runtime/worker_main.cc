// The program cleave-worker. The library starts it; see worker.h.
#include "runtime/worker.h"

int main(int count, char** arguments) { cleave::worker_main({arguments, static_cast<size_t>(count)}); }
