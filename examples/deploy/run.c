// Runs a saved model of one float32 vector on the numbers 1 to 4: run_c MODEL.kiln [EXTENSION.so]
#include <stdio.h>
#include <stdlib.h>
#include <tensorkiln/c_api.h>
#include <tensorkiln/dlpack.h>

static void check(tk_status status) {
  if (status == TK_OK) return;
  fprintf(stderr, "%s\n", tk_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fputs("usage: run_c MODEL.kiln [EXTENSION.so]\n", stderr);
    return 2;
  }
  if (argc == 3) check(tk_load_extension(argv[2]));
  const tk_load_options options = {.size = sizeof options, .threads = 1};
  tk_program* program = NULL;
  check(tk_program_load(argv[1], &options, &program));

  float numbers[] = {1, 2, 3, 4};
  int64_t shape[] = {4};
  const DLManagedTensorVersioned x = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .dl_tensor =
          {.data = numbers, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 32, 1}, .shape = shape},
  };
  const tk_binding input = {.name = NULL, .tensor = &x};  // With no name, it is the first input.
  DLManagedTensorVersioned* y = NULL;
  check(tk_program_run(program, &input, 1, NULL, &y, 1));

  const DLTensor* result = &y->dl_tensor;
  const tk_port* port = tk_program_output(program, 0);
  printf("%s (%s):", port->name, port->dtype);
  if (result->ndim == 1 && result->dtype.code == kDLFloat && result->dtype.bits == 32) {
    const float* values = result->data;
    for (int64_t i = 0; i < result->shape[0]; ++i) printf(" %g", values[i * result->strides[0]]);
  }
  putchar('\n');

  y->deleter(y);
  tk_program_free(program);
  return 0;
}
