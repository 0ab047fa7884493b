// Prints this machine's float32 FMA peak in GFLOP/s, on the number of threads given. It shares nothing with
// the compiler under test. Build with -O2 -march=native -ffp-contract=fast -pthread.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// The chains fill most of the registers, to hide an FMA's latency of 4 or 5 cycles on every port.
#if defined(__AVX512F__)
enum { lanes = 16, chains = 24 };
#elif defined(__AVX__)
enum { lanes = 8, chains = 12 };
#elif defined(__aarch64__)
enum { lanes = 4, chains = 24 };
#else
enum { lanes = 4, chains = 12 };
#endif
enum { steps = 2000000, trials = 400, max_threads = 256 };

typedef float Vector __attribute__((vector_size(lanes * sizeof(float))));

static pthread_barrier_t barrier;
static volatile float seed = 0.5F, sink;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void multiply_and_add(void) {
  const Vector scale = (Vector){0} + seed, shift = (Vector){0} + seed;
  Vector sums[chains];
  for (int i = 0; i < chains; ++i) sums[i] = (Vector){0} + seed * (float)i;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < chains; ++i) sums[i] = sums[i] * scale + shift;
  }
  for (int i = 0; i < chains; ++i) {
    for (int lane = 0; lane < lanes; ++lane) sink = sums[i][lane];
  }
}

// Stores the shortest time in which all the threads did a trial.
static void* run_trials(void* result) {
  double best = 1e9;
  for (int trial = 0; trial < trials; ++trial) {
    const double start = now();
    pthread_barrier_wait(&barrier);
    multiply_and_add();
    pthread_barrier_wait(&barrier);
    const double seconds = now() - start;
    if (seconds < best) best = seconds;
  }
  *(double*)result = best;
  return NULL;
}

int main(int argc, char** argv) {
  const int count = argc == 2 ? atoi(argv[1]) : 0;
  if (count < 1 || count > max_threads) return 2;
  pthread_t threads[max_threads];
  double seconds[max_threads], longest = 0;
  pthread_barrier_init(&barrier, NULL, count);
  for (int i = 0; i < count; ++i) {
    if (pthread_create(&threads[i], NULL, run_trials, &seconds[i]) != 0) return 1;
  }
  for (int i = 0; i < count; ++i) {
    pthread_join(threads[i], NULL);
    if (seconds[i] > longest) longest = seconds[i];
  }
  printf("%f\n", 2e-9 * lanes * chains * steps * count / longest);
  return 0;
}
